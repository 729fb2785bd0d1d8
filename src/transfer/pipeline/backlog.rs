//! Keeps the chunks of transfers with peers from filling the legacy default stream's queue.
//!
//! A call that blocks there stops every other thread's launches, also those that serve our device
//! pools to the very peer that the stream waits for. So submit waits here, outside the driver.

use crate::error::Result;
use crate::sys::poller::Pace;
use crate::transfer::timeline::{Queue, Signal};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Each takes three or more of the queue's thousand places, and a transfer three besides.
const MOST_CHUNKS: usize = 128;
const PACE: Pace = Pace { spin: Duration::ZERO, shortest_nap: Duration::from_micros(50) };

/// For each queued chunk, oldest first, the count that the stream raises after it.
#[derive(Default)]
pub struct Backlog(Mutex<VecDeque<(Weak<Signal>, u32)>>);

impl Backlog {
    /// Waits until there is room for a chunk that will raise `done` to `count`.
    pub fn admit(&self, queue: &Queue, done: &Arc<Signal>, count: u32) -> Result<()> {
        let start = Instant::now();
        loop {
            let mut chunks = self.0.lock();
            while chunks.front().is_some_and(|(done, count)| {
                done.upgrade().is_none_or(|done| done.has_reached(*count))
            }) {
                chunks.pop_front();
            }
            if chunks.len() < MOST_CHUNKS {
                chunks.push_back((Arc::downgrade(done), count));
                return Ok(());
            }
            drop(chunks);
            queue.current.check_for_fault(queue.stream)?;
            std::thread::sleep(PACE.nap(start.elapsed()).unwrap_or_default());
        }
    }
}
