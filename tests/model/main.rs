//! Runs the library's own source for completion and staging under shuttle, which picks the schedules.
//!
//! This crate poses as `std` and as `parking_lot`, so those files get the checker's locks, atomics
//! and threads unchanged. `cargo test --test model -- NAME` runs the checks with NAME in their names,
//! and `SHUTTLE_RANDOM_SEED` picks other schedules.

extern crate self as parking_lot;
extern crate self as std;
extern crate std as real_std;

#[macro_use]
mod shim;
mod checks;
mod fake;

use real_std::*;
use shim::locks::{Condvar, Mutex, MutexGuard};
use shim::{sync, thread, time};

// The library's module tree: `mod` is the real file, and `use` a stand-in.
use fake::{error, work as checksum};

#[allow(unused, clippy::all, reason = "these files are linted as part of the library")]
#[path = "../../src"]
mod library {
    pub mod error;
    pub mod memory {
        pub mod activity;
        pub use crate::fake::absent::{PoolFile, Session};
    }
    pub mod sys {
        pub mod background;
        pub mod by_size;
        pub mod disk {
            pub mod locks;
            pub use crate::fake::absent::{Direction, Failure};
        }
        pub mod poller;
        pub mod priority;
        pub mod seats;
        pub mod shelf;
        pub mod workers;
        pub use crate::fake::{absent::signals, cuda, memory as mapping};
    }
    pub mod transfer {
        pub mod pipeline {
            mod backlog;
            mod failed_ranges;
            pub mod gpu_legs;
            pub mod slots;
            pub mod track;
            use crate::fake::{absent as file_legs, absent as peer_legs, work as recipe};
            /// Fewer than the library's, so that a few chunks make several rounds.
            pub const TRACKS: usize = 2;

            /// What `submit.rs` can reach from in here.
            impl slots::Staging {
                pub fn own_quota(&self) -> std::sync::Arc<slots::Quota> {
                    self.quota(Default::default(), None)
                }
            }
        }
        pub mod request;
        pub mod timeline;
        pub use crate::fake::absent::remote;
        pub use crate::fake::work::{
            self as gpu, self as host, self as ledger, self as plan, self as preferences,
            self as route,
        };
    }
}
use library::{memory, sys, transfer};

use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner};

const SEED: u64 = 1;
/// The bugs that PCT aims at take up to this many things happening in a certain order.
const DEPTH: usize = 3;

fn main() {
    let filter = env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let mut config = Config::new();
    // A thread that polls for what never comes is a deadlock too.
    config.max_steps = MaxSteps::FailAfter(50_000);
    // That every atomic is taken to be sequentially consistent.
    config.silence_warnings = true;
    // One after another, since the library has locks in statics.
    for &(name, check, schedules) in checks::ALL.iter().filter(|check| check.0.contains(&filter)) {
        eprint!("model {name} ... ");
        let run = move || {
            time::reset();
            check();
        };
        let random = RandomScheduler::new_from_seed(SEED, schedules / 2);
        let pct = PctScheduler::new_from_seed(SEED, DEPTH, schedules / 2);
        let ran = Runner::new(random, config.clone()).run(run)
            + Runner::new(pct, config.clone()).run(run);
        eprintln!("ok, {ran} schedules");
    }
}
