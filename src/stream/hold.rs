//! Makes a stream wait for a request.

use super::queue::Queue;
use super::scheduler::Scheduler;
use super::signal::Signal;
use crate::error::Result;
use crate::request::{Holds, Request};
use crate::sys::cuda::Stream;
use std::sync::Arc;

impl Scheduler {
    /// Makes later work on `stream` wait for `request` to end, well or badly.
    pub fn make_wait(&self, stream: Stream, request: &Request) -> Result<()> {
        self.queue_waits(stream, |queue, holds| {
            if request.calls_cuda() {
                // A held stream could block those calls, so the host waits in its place.
                let _ = request.join();
            }
            self.hold_for(queue, request, holds)
        })
    }

    /// Has `enqueue` put waits on the stream, and keeps what they need until it has passed them.
    pub(super) fn queue_waits(
        &self,
        stream: Stream,
        enqueue: impl FnOnce(&Queue, &mut Holds) -> Result<()>,
    ) -> Result<()> {
        let queue = self.queue(stream)?;
        let mut holds = Holds::new();
        let queued = enqueue(&queue, &mut holds);
        if holds.is_empty() { queued } else { queue.close(queued, holds).map(drop) }
    }

    fn hold_for(&self, queue: &Queue, request: &Request, holds: &mut Holds) -> Result<()> {
        if let Some(event) = request.event() {
            queue.current.wait_event(queue.stream, event)
        } else if request.is_of_parts() {
            request.others().try_for_each(|part| self.hold_for(queue, &part, holds))
        } else if request.has_ended() {
            Ok(())
        } else {
            self.hold_until_end(queue, request, holds)
        }
    }

    /// Holds the stream until a host thread ends `request`. The caller closes the queue with `holds`.
    pub(super) fn hold_until_end(
        &self,
        queue: &Queue,
        request: &Request,
        holds: &mut Holds,
    ) -> Result<()> {
        hold_until_end(queue, self.signal(1)?, request, holds)
    }
}

/// As the scheduler's, with a signal that counts to 1.
pub(super) fn hold_until_end(
    queue: &Queue,
    ended: Arc<Signal>,
    request: &Request,
    holds: &mut Holds,
) -> Result<()> {
    let to_raise = ended.clone();
    request.on_end(move |_| to_raise.raise(1));
    hold_until(queue, ended, 1, holds)
}

/// The caller closes the queue with `holds`.
pub(super) fn hold_until(
    queue: &Queue,
    signal: Arc<Signal>,
    count: u32,
    holds: &mut Holds,
) -> Result<()> {
    holds.push(Box::new(signal.clone()));
    // SAFETY: `close` keeps `holds` until the stream has passed.
    unsafe { signal.await_on(queue, count) }
}
