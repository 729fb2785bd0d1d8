//! Runs a check under many schedules, and gives checks what they share.

use crate::primitives::atomic::{AtomicUsize, Ordering::SeqCst};
use crate::primitives::{thread, time};
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, MaxSteps, Runner};
use std::sync::Arc;

const SEED: u64 = 1;
/// The PCT scheduler aims at bugs that take up to this many things happening in a certain order.
const DEPTH: usize = 3;

/// Makes a test of each check, which tries that many schedules.
macro_rules! checks {
    ($($check:ident: $schedules:expr,)*) => {
        mod under {
            $(#[test]
            fn $check() {
                $crate::model::harness::explore(super::$check, $schedules);
            })*
        }
    };
}
pub(super) use checks;

pub fn explore(check: fn(), schedules: usize) {
    let mut config = Config::new();
    // A thread that polls for what never comes is a deadlock too.
    config.max_steps = MaxSteps::FailAfter(100_000);
    config.stack_size = 256 << 10;
    // shuttle would warn that it takes every atomic to be sequentially consistent.
    config.silence_warnings = true;
    let run = move || {
        time::reset();
        check();
    };
    Runner::new(RandomScheduler::new_from_seed(SEED, schedules / 2), config.clone()).run(run);
    Runner::new(PctScheduler::new_from_seed(SEED, DEPTH, schedules / 2), config).run(run);
}

/// One of the choices, picked with the schedule.
pub fn any<T: Copy>(choices: &[T]) -> T {
    choices[thread_rng().gen_range(0..choices.len())]
}

/// Runs each on a thread of its own, and waits for them all.
pub fn race(bodies: &[&(dyn Fn() + Sync)]) {
    thread::scope(|scope| bodies.iter().for_each(|body| drop(scope.spawn(body))));
}

#[derive(Clone, Default)]
pub struct Count(Arc<AtomicUsize>);

/// Counts for as long as it lives.
pub struct Held(Count);

impl Count {
    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// Returns the count before.
    pub fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    #[track_caller]
    pub fn hold(&self, most: usize) -> Held {
        assert!(self.add() < most, "more than {most} at once");
        Held(self.clone())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
