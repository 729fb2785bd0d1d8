//! The chunks that wait for their turn with one peer.
//!
//! Each priority has a window of its own, since a chunk also keeps its place while it waits for our
//! workers, where a low priority can wait for long. Chunks that we pack on the GPU share a fourth: their
//! copies can wait behind a held stream, and so must take no place that its chunks need.

use super::exchange::{Exchange, Local, Task};
use crate::request::WriteWatch;
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

/// The most chunks of one window that are under way with one peer.
pub const WINDOW: usize = 8;
const PRIORITIES: usize = 3;

/// One of a window's places, which is free again when this is dropped.
pub struct Place(#[allow(dead_code, reason = "it is only counted")] Arc<()>);

struct Queued {
    exchange: Exchange,
    since: Duration,
}

#[derive(Default)]
pub struct Windows {
    /// By priority, and then again for the chunks that are packed on the GPU.
    queues: [VecDeque<Queued>; 2 * PRIORITIES],
    /// Of each window. The last is that of all the later queues.
    places: [Arc<()>; PRIORITIES + 1],
    /// No queued chunk has a shorter timeout.
    shortest_timeout: Duration,
    /// Each lives while a push that was given up on may still write the peer's pool.
    late_pushes: Vec<WriteWatch>,
}

impl Windows {
    pub fn queue(&mut self, exchange: Exchange, now: Duration) {
        self.shortest_timeout = self.shortest_timeout.min(exchange.terms.timeout);
        let on_gpu =
            exchange.wire().is_some_and(|wire| matches!(wire.local, Local::Slot(_, Some(_))));
        let first = if on_gpu { PRIORITIES } else { 0 };
        let queue = &mut self.queues[first + exchange.terms.priority as usize];
        queue.push_back(Queued { exchange, since: now });
    }

    /// No push begins while `unsettled` lives: it could be to the same blocks, and be overwritten.
    pub fn hold_pushes(&mut self, unsettled: WriteWatch) {
        self.late_pushes.push(unsettled);
    }

    /// The next chunk that may begin.
    pub fn next(&mut self) -> Option<(Exchange, Place)> {
        self.late_pushes.retain(|push| push.is_pending());
        let may_begin = |queued: &Queued| {
            self.late_pushes.is_empty() || !matches!(queued.exchange.task, Task::Push(_))
        };
        for (index, queue) in self.queues.iter_mut().enumerate() {
            let places = &self.places[index.min(PRIORITIES)];
            if Arc::strong_count(places) <= WINDOW && queue.front().is_some_and(may_begin) {
                return Some((queue.pop_front()?.exchange, Place(places.clone())));
            }
        }
        None
    }

    pub fn is_empty(&self) -> bool {
        self.queues.iter().all(VecDeque::is_empty)
    }

    /// Times out the chunks that have waited too long behind answers that the peer has owed since
    /// `silent_since`. It looks at none while the peer answers in time.
    pub fn keep_deadlines(&mut self, silent_since: Duration, now: Duration) {
        if now.saturating_sub(silent_since) <= self.shortest_timeout {
            return;
        }
        self.shortest_timeout = Duration::MAX;
        for Queued { exchange, since } in self.queues.iter().flatten() {
            if now.saturating_sub(silent_since.max(*since)) > exchange.terms.timeout {
                exchange.time_out();
            } else {
                self.shortest_timeout = self.shortest_timeout.min(exchange.terms.timeout);
            }
        }
    }

    /// Ends the chunks whose peer is lost or whose request is cancelled.
    pub fn end_unwanted(&mut self) {
        for queue in &mut self.queues {
            for queued in std::mem::take(queue) {
                match queued.exchange.check() {
                    Ok(()) => queue.push_back(queued),
                    unwanted => queued.exchange.end(unwanted),
                }
            }
        }
    }
}
