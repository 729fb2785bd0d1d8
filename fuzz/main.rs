//! The target that `KVLIFT_FUZZ` names, under libFuzzer. `scripts/fuzz` builds and runs it.

#![no_main]

#[path = "../tests/fuzz/targets.rs"]
mod targets;

use std::sync::LazyLock;
// The parsers look for it at the root of their crate.
use targets::input;

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let wanted = std::env::var("KVLIFT_FUZZ").unwrap_or_default();
    targets::TARGETS.iter().find(|(name, _)| *name == wanted).expect("KVLIFT_FUZZ names a target").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    TARGET(input);
});
