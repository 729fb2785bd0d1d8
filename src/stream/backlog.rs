//! Keeps the chunks of transfers with peers from filling a stream's queue, where that could stop us
//! from serving the very peer that the stream waits for. Submit waits here, outside the driver.
//!
//! A call that blocks on the legacy default stream stops every other thread's launches. On any stream
//! it stops the making of CUDA's objects, which UCX does in a context that lets it touch device memory.

use super::queue::Queue;
use super::signal::Signal;
use crate::error::Result;
use crate::primitives::Instant;
use crate::primitives::Mutex;
use crate::sync::Pace;
use crate::sys::cuda::Stream;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// Each takes three or more of the queue's thousand places, and a transfer three besides.
const MOST_CHUNKS: usize = 128;
const PACE: Pace = Pace { spin: Duration::ZERO, shortest_nap: Duration::from_micros(50) };

/// Which streams a pipeline's chunks must not fill.
#[derive(Clone, Copy)]
pub enum BacklogRule {
    /// It has no peer.
    Never,
    OnLegacyStream,
    /// Its context lets NIXL touch device memory.
    Always,
}

impl BacklogRule {
    pub fn applies_to(self, stream: Stream) -> bool {
        match self {
            Self::Never => false,
            Self::OnLegacyStream => stream.is_legacy(),
            Self::Always => true,
        }
    }
}

/// The stream raises `done` to `count` once it has run this chunk.
struct QueuedChunk {
    done: Weak<Signal>,
    count: u32,
}

/// Each stream's queued chunks, oldest first, by its id.
#[derive(Default)]
pub struct Backlog(Mutex<HashMap<u64, VecDeque<QueuedChunk>>>);

impl QueuedChunk {
    fn has_run(&self) -> bool {
        self.done.upgrade().is_none_or(|done| done.has_reached(self.count))
    }
}

impl Backlog {
    /// Waits until there is room for a chunk that will raise `done` to `count`.
    pub fn admit(&self, queue: &Queue, done: &Arc<Signal>, count: u32) -> Result<()> {
        let start = Instant::now();
        loop {
            let mut streams = self.0.lock();
            streams.retain(|_, chunks| {
                while chunks.front().is_some_and(QueuedChunk::has_run) {
                    chunks.pop_front();
                }
                !chunks.is_empty()
            });
            let chunks = streams.entry(queue.stream_id).or_default();
            if chunks.len() < MOST_CHUNKS {
                chunks.push_back(QueuedChunk { done: Arc::downgrade(done), count });
                return Ok(());
            }
            drop(streams);
            queue.current.check_for_fault(queue.stream)?;
            PACE.pause(start.elapsed());
        }
    }
}
