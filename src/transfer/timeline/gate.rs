//! Host work in stream order.
//!
//! The stream raises one flag when it reaches the work, then waits on another that the work raises
//! when it ends. Both operations are queued at submit. The host side only reads and writes those
//! words, because while a stream is held a CUDA call can block behind the caller's `cudaFree`,
//! which itself waits for the stream.

use super::flag::Signal;
use super::{Queue, Timeline};
use crate::error::{Error, Result};
use crate::sys::cuda::Stream;
use crate::sys::poller::Pace;
use crate::transfer::request::Request;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub const PACE: Pace =
    Pace { spin: Duration::from_micros(200), shortest_nap: Duration::from_micros(10) };

/// Work that waits for its stream.
pub struct Gated {
    reached: Signal,
    /// Set if the stream may never get there.
    abandoned: Arc<OnceLock<Error>>,
    request: Arc<Request>,
    start: Box<dyn FnOnce() + Send>,
}

impl Timeline {
    /// Calls `start` once `stream` has run its earlier work, and holds the stream until `request`
    /// ends. `start` is brief, calls no CUDA, and leads to that end. On an error nothing is running.
    pub fn run_in_order(
        &self,
        stream: Stream,
        request: &Arc<Request>,
        start: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let (queue, reached, ended) = (self.queue(stream)?, self.signal()?, self.signal()?);
        // SAFETY: the gatekeeper keeps the signal until it is raised, or for good.
        unsafe { reached.raise_on(&queue) }?;

        // The work is handed over before the stream is held, since any later call here may block.
        let abandoned = Arc::<OnceLock<Error>>::default();
        let start = Box::new(start);
        self.gatekeeper.watch(Gated {
            reached,
            abandoned: abandoned.clone(),
            request: request.clone(),
            start,
        });
        match hold(queue, ended, request) {
            Ok(passed) => {
                passed.on_end(move |result| {
                    drop(result.clone().map_err(|fault| abandoned.set(fault)))
                });
                Ok(())
            }
            Err(error) => {
                let _ = abandoned.set(error.clone());
                request.join().and(Err(error))
            }
        }
    }
}

/// Holds the stream until a host thread ends `request`. Returns a request for its passing.
pub fn hold(queue: Queue, ended: Signal, request: &Request) -> Result<Arc<Request>> {
    let ended = Arc::new(ended);
    let to_raise = ended.clone();
    request.on_end(move |_| to_raise.raise());
    // SAFETY: `close` keeps the signal until the stream has passed.
    let queued = unsafe { ended.await_on(&queue) };
    queue.close(queued, vec![Box::new(ended)])
}

pub fn open_reached(waiting: &mut Vec<Gated>) {
    for gated in
        waiting.extract_if(.., |gated| gated.reached.is_raised() || gated.abandoned.get().is_some())
    {
        match gated.abandoned.get() {
            Some(error) => {
                // The stream might still write the flag, so it must never be used again.
                std::mem::forget(gated.reached);
                gated.request.finish(Err(error.clone()));
            }
            None => (gated.start)(),
        }
    }
}
