//! The checks. Each also fails if it leaves any thread asleep or polling for ever.

mod completion;
mod pipeline;
mod staging;
mod threads;

use shuttle::rand::{Rng, thread_rng};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

macro_rules! named {
    ($($check:path: $schedules:expr,)*) => { &[$((stringify!($check), $check, $schedules)),*] };
}

/// Each with the number of schedules to try.
pub const ALL: &[(&str, fn(), usize)] = named![
    completion::a_host_request_ends_once: 2000,
    completion::a_gpu_request_ends_once: 2000,
    completion::nothing_is_in_use_once_drained: 2000,
    threads::a_poller_sees_every_item_through: 2000,
    threads::a_sweep_may_drop_its_poller: 1000,
    threads::every_task_runs_once: 2000,
    threads::a_worker_may_drop_its_pool: 1000,
    staging::a_shelf_is_bounded_and_serves_everyone: 2000,
    staging::a_lane_has_one_stream_at_a_time: 2000,
    staging::nobody_waits_for_another_streams_claim: 1000,
    staging::a_quota_is_bounded_and_serves_everyone: 2000,
    staging::a_sector_has_one_writer: 1000,
    pipeline::tracks_share_a_quota: 600,
    pipeline::tracks_take_turns_with_a_stream: 600,
    pipeline::a_failure_lets_the_stream_go_on: 600,
];

/// One of the choices, picked with the schedule.
fn any<T: Copy>(choices: &[T]) -> T {
    choices[thread_rng().gen_range(0..choices.len())]
}

/// Runs each on a thread of its own, and waits for them all.
fn race(bodies: &[&(dyn Fn() + Sync)]) {
    thread::scope(|scope| bodies.iter().for_each(|body| drop(scope.spawn(body))));
}

#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

/// Counts for as long as it lives.
struct Held(Count);

impl Count {
    fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    /// Returns the count before.
    fn add(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    #[track_caller]
    fn hold(&self, most: usize) -> Held {
        assert!(self.add() < most, "more than {most} at once");
        Held(self.clone())
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.0.fetch_sub(1, SeqCst);
    }
}
