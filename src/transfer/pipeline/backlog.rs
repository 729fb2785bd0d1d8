//! Keeps the chunks of transfers with peers from filling a stream's queue, where that could stop us
//! from serving the very peer that the stream waits for. Submit waits here, outside the driver.
//!
//! A call that blocks on the legacy default stream stops every other thread's launches. On any stream
//! it stops the making of CUDA's objects, which UCX does in a context that lets it touch device memory.

use crate::error::Result;
use crate::primitives::Instant;
use crate::primitives::Mutex;
use crate::primitives::thread;
use crate::sys::poller::Pace;
use crate::transfer::timeline::{Queue, Signal};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Each takes three or more of the queue's thousand places, and a transfer three besides.
const MOST_CHUNKS: usize = 128;
const PACE: Pace = Pace { spin: Duration::ZERO, shortest_nap: Duration::from_micros(50) };

/// For each queued chunk, oldest first, the count that the stream raises after it.
type Chunks = VecDeque<(Weak<Signal>, u32)>;

/// By stream.
#[derive(Default)]
pub struct Backlog(Mutex<HashMap<u64, Chunks>>);

impl Backlog {
    /// Waits until there is room for a chunk that will raise `done` to `count`.
    pub fn admit(&self, queue: &Queue, done: &Arc<Signal>, count: u32) -> Result<()> {
        let start = Instant::now();
        loop {
            let mut streams = self.0.lock();
            streams.retain(|_, chunks| {
                while chunks.front().is_some_and(|(done, count)| {
                    done.upgrade().is_none_or(|done| done.has_reached(*count))
                }) {
                    chunks.pop_front();
                }
                !chunks.is_empty()
            });
            let chunks = streams.entry(queue.stream_id).or_default();
            if chunks.len() < MOST_CHUNKS {
                chunks.push_back((Arc::downgrade(done), count));
                return Ok(());
            }
            drop(streams);
            queue.current.check_for_fault(queue.stream)?;
            thread::sleep(PACE.nap(start.elapsed()).unwrap_or_default());
        }
    }
}
