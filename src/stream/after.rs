//! Starts work after another request has ended.
//!
//! A stream may come to wait for that work, so the request's end must be noticed with no call to CUDA.

use super::order::{Delays, Order, WaitsFor, WorkClass};
use super::queue::Queue;
use super::scheduler::Scheduler;
use super::signal_waiter::{Broken, break_on_fault};
use crate::error::{Error, Result};
use crate::plan::GpuDirection;
use crate::request::{Holds, Request, SharedResults};
use crate::sync::{Priority, Workers};
use std::sync::Arc;

/// A request that was still running when work was submitted to follow it.
pub struct Predecessor {
    pub request: Arc<Request>,
    delays: Delays,
    /// Present if its end is noticed by itself, and work may wait to learn its result. Otherwise it is
    /// plain GPU work, which only the GPU follows.
    workers: Option<Arc<Workers>>,
}

/// The error of work whose predecessor had that one.
pub fn failure_of_follower(error: Error) -> Error {
    const CAUSE: &str = "the request in options.after failed";
    // Along a chain, the message would otherwise grow with each link.
    if error.to_string().contains(CAUSE) { error } else { error.within(CAUSE) }
}

impl Predecessor {
    /// For GPU work that follows plain GPU work.
    pub fn by_event(request: Arc<Request>, delays: Delays) -> Self {
        Self { request, delays, workers: None }
    }

    /// For any work, after a request that ends without being polled. If that fails, every block of
    /// `results` is bad before the work starts.
    pub fn noticed(
        request: Arc<Request>,
        delays: Delays,
        workers: Arc<Workers>,
        results: SharedResults,
    ) -> Self {
        request.on_end(move |outcome| {
            if let Err(error) = &outcome.result {
                results.lock().lose_all(&failure_of_follower(error.clone()));
            }
        });
        Self { request, delays, workers: Some(workers) }
    }
}

/// When an operation may start.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub order: Order,
    pub after: Option<&'a Predecessor>,
    pub priority: Priority,
}

impl Turn<'_> {
    pub fn class(self, direction: GpuDirection, waits_for: WaitsFor) -> WorkClass {
        let follows = self.after.map(|after| after.delays.clone());
        WorkClass { direction, priority: self.priority, waits_for, follows }
    }

    /// Makes the queue's later work wait for the predecessor. The caller closes it with `holds`.
    pub fn hold_back(self, scheduler: &Scheduler, queue: &Queue, holds: &mut Holds) -> Result<()> {
        let Some(after) = self.after else { return Ok(()) };
        match after.request.event().filter(|_| after.workers.is_none()) {
            Some(event) => queue.current.wait_event(queue.stream, event),
            None => scheduler.hold_until_end(queue, &after.request, holds),
        }
    }

    /// Puts off the start of host work until the predecessor has ended. If that fails, the work's
    /// request is cancelled before it starts.
    pub fn put_off<Start>(
        self,
        request: &Arc<Request>,
        start: Start,
    ) -> impl FnOnce(Result<()>) + Send + use<Start>
    where
        Start: FnOnce(Result<()>) + Send + 'static,
    {
        let priority = self.priority;
        let waiting = self.after.map(|after| {
            let workers = after.workers.clone().expect("host work follows a noticed request");
            (after.request.clone(), workers, request.clone())
        });
        move |reached| {
            let Some((after, workers, request)) = waiting else { return start(reached) };
            // By way of a worker, since a long chain would otherwise end in one deep recursion.
            after.on_end(move |outcome| {
                let has_failed = outcome.result.is_err();
                workers.call(priority, move || {
                    if has_failed {
                        request.cancel();
                    }
                    start(reached);
                });
            });
        }
    }
}

impl Scheduler {
    /// Has a request end as soon as its GPU work does, by a thread that calls no CUDA.
    pub fn notice(&self, request: &Arc<Request>, delays: &Delays) -> Result<()> {
        let Some(event) = request.event() else {
            return request.others().try_for_each(|other| self.notice(&other, delays));
        };
        let class = WorkClass {
            direction: GpuDirection::DeviceToDevice,
            priority: Priority::Normal,
            waits_for: WaitsFor::Copy,
            follows: Some(delays.clone()),
        };
        let passed = self.signal(1)?;
        let mut holds: Holds = vec![Box::new(passed.clone())];
        let queue = self.queue_for(Order::Unordered, class, &mut holds)?;
        let waited = queue.current.wait_event(queue.stream, event);
        // SAFETY: `close` keeps `holds` until the stream has passed.
        let queued = waited.and_then(|()| unsafe { passed.raise_on(&queue, 1) });
        let broken = Broken::default();
        break_on_fault(&*queue.close(queued, holds)?, broken.clone());
        let request = request.clone();
        self.when(passed, 1, broken, move |result| request.finish(result));
        Ok(())
    }
}
