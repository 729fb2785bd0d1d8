//! A stream that is ready to take an operation's work, and the request that ends with that work.

use crate::error::{Error, Result};
use crate::primitives::Instant;
use crate::request::{Finalizer, Holds, Request};
use crate::sync::{FreeList, Lease, Poller};
use crate::sys::cuda::{Current, Device, Event, Stream};
use std::cell::OnceCell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

/// A caller's stream or one of ours, with its CUDA context current on this thread.
pub struct Queue<'a> {
    pub current: Current<'a>,
    pub stream: Stream,
    pub stream_id: u64,
    /// Leased first, so that queued work never lacks an event to end on.
    pub(super) end: Lease<Event>,
    pub(super) device: &'a Arc<Device>,
    /// Where `near_end` comes from.
    pub(super) events: &'a Arc<FreeList<Event>>,
    pub(super) near_end: OnceCell<Lease<Event>>,
    pub(super) poller: Option<&'a Poller<Recorded>>,
}

/// A request whose event has been recorded.
pub struct Recorded {
    stream_id: u64,
    /// The event was recorded at some moment in here.
    time: Range<Instant>,
    request: Arc<Request>,
}

impl Queue<'_> {
    /// Has the follower's later work wait for what has been queued here.
    pub fn let_follow(&self, follower: &Queue) -> Result<()> {
        self.current.record(self.stream, &self.end)?;
        self.current.wait_event(follower.stream, &self.end)
    }

    /// Lets a waiter see when the stream has got this far, and then look more often. The last mark counts.
    pub fn mark_near_end(&self) {
        if self.near_end.get().is_none()
            && let Ok(event) = self.events.lease(|| Event::new(self.device))
        {
            self.near_end.get_or_init(|| event);
        }
        // It is only a hint, and a stream that refuses it will refuse the request's own event too.
        self.near_end.get().inspect(|event| _ = self.current.record(self.stream, event));
    }

    /// As `let_follow`, for a queue that gets no more work. Failing that, the host waits.
    pub fn lead(self, follower: &Queue) -> Result<()> {
        let ordered = self.let_follow(follower);
        if ordered.is_err() {
            let _ = self.current.synchronize(self.stream);
        }
        ordered
    }

    /// Makes the request that ends with the work queued so far, and keeps `holds` until then.
    ///
    /// If queueing failed part way, this waits for what did get queued and returns the error.
    pub fn close(self, queued: Result<()>, holds: Holds) -> Result<Arc<Request>> {
        self.close_with(queued, holds, None)
    }

    /// As `close`, for a request whose result also depends on what the work found.
    pub fn close_with(
        self,
        queued: Result<()>,
        holds: Holds,
        finalizer: Option<Finalizer>,
    ) -> Result<Arc<Request>> {
        let before = Instant::now();
        if let Err(error) = queued.and_then(|()| self.current.record(self.stream, &self.end)) {
            // This fails only in a broken context, where nothing runs any more.
            let _ = self.current.synchronize(self.stream);
            return Err(match error {
                // That status would promise that no byte has changed.
                Error::OutOfMemory(message) => Error::Cuda(message),
                error => error,
            });
        }
        let request = Request::on_gpu(self.end, self.near_end.into_inner(), holds, finalizer);
        if let Some(poller) = self.poller {
            let time = before..Instant::now();
            poller.watch(Recorded { stream_id: self.stream_id, time, request: request.clone() });
        }
        Ok(request)
    }
}

/// Ends and removes the requests whose events have passed.
pub fn end_passed(requests: &mut Vec<Recorded>) {
    // What follows a running request on its stream is running too, and needs no query.
    let mut running_since = HashMap::new();
    requests.retain(|Recorded { stream_id, time, request }| {
        let follows = running_since.get(stream_id).is_some_and(|since| *since < time.start);
        let is_running = follows || !request.has_ended();
        if is_running {
            running_since.entry(*stream_id).or_insert(time.end);
        }
        is_running
    });
}
