//! The target that `KVLIFT_FUZZ` names, under libFuzzer. `scripts/fuzz` builds and runs it.

#![no_main]

use kvlift_fuzz::{TARGETS, Target};
use std::sync::LazyLock;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let wanted = std::env::var("KVLIFT_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == wanted).expect("KVLIFT_FUZZ names a target")
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    (TARGET.run)(input);
});
