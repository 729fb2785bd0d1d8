//! Host work in stream order.
//!
//! The stream raises one flag when it reaches the work, then waits on another that the work raises
//! when it ends. Everything is queued at submit. The host side only reads and writes those words,
//! because while a stream is held a CUDA call can block behind the caller's `cudaFree`, which
//! itself waits for the stream.

use super::flag::Signal;
use super::{Queue, Timeline};
use crate::error::{Error, Result, catch_panic};
use crate::primitives::Instant;
use crate::primitives::OnceLock;
use crate::primitives::thread;
use crate::sys::poller::Pace;
use crate::transfer::request::{Holds, Request};
use std::sync::Arc;
use std::time::Duration;

pub const PACE: Pace =
    Pace { spin: Duration::from_micros(200), shortest_nap: Duration::from_micros(10) };

/// Set when a stream may never raise the signals that were asked of it.
pub type Broken = Arc<OnceLock<Error>>;

/// Host work that waits for a stream.
pub struct Waiter {
    signal: Arc<Signal>,
    count: u32,
    broken: Broken,
    then: Box<dyn FnOnce(Result<()>) + Send>,
}

/// Host work to put on a stream.
pub struct HostWork<'a, Start> {
    pub request: &'a Request,
    pub broken: Broken,
    /// Gets an error if the stream broke first. It is brief, calls no CUDA, and either way leads to
    /// the request's end.
    pub start: Start,
    /// Whether the stream's later work waits for that end.
    pub hold: bool,
}

impl Timeline {
    /// Calls `then`, which is brief and calls no CUDA, once the signal has reached `count`.
    pub fn when(
        &self,
        signal: Arc<Signal>,
        count: u32,
        broken: Broken,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.gatekeeper.watch(Waiter { signal, count, broken, then: Box::new(then) });
    }

    /// Starts host work once the stream has run its earlier work. `beside` queues what the GPU does
    /// meanwhile. On an error nothing is running.
    pub fn run_in_order(
        &self,
        queue: Queue,
        work: HostWork<impl FnOnce(Result<()>) + Send + 'static>,
        beside: impl FnOnce(&Queue, &mut Holds) -> Result<()>,
    ) -> Result<()> {
        let HostWork { request, broken, start, hold } = work;
        let (reached, ended) = (self.signal(1)?, hold.then(|| self.signal(1)).transpose()?);
        let mut holds: Holds = vec![Box::new(reached.clone())];
        // SAFETY: `close` keeps `holds` until the stream has passed.
        unsafe { reached.raise_on(&queue, 1) }?;
        // The work is handed over before the stream is held, since any later call here may block.
        self.when(reached.clone(), 1, broken.clone(), start);

        let mut queued = catch_panic(|| beside(&queue, &mut holds));
        if let Some(ended) = ended {
            queued = queued.and_then(|()| hold_until_end(&queue, ended, request, &mut holds));
        }
        if let Err(error) = &queued {
            // What did get queued will run. The work can prepare for that only once it has its turn.
            wait_on_host(&queue, &reached);
            // The work then ends and frees the stream, which `close` is about to wait for.
            let _ = broken.set(error.clone());
        }
        match queue.close(queued, holds) {
            Ok(passed) => {
                passed
                    .on_end(move |result| drop(result.clone().map_err(|fault| broken.set(fault))));
                Ok(())
            }
            Err(error) => {
                let _ = (broken.set(error.clone()), request.join());
                Err(error)
            }
        }
    }
}

/// Returns once the stream has raised the signal, or has faulted.
fn wait_on_host(queue: &Queue, signal: &Signal) {
    let start = Instant::now();
    while !signal.has_reached(1) && queue.current.check_for_fault(queue.stream).is_ok() {
        PACE.nap(start.elapsed()).map_or_else(thread::yield_now, thread::sleep);
    }
}

/// Holds the stream until a host thread ends `request`. The caller closes the queue with `holds`.
pub fn hold_until_end(
    queue: &Queue,
    ended: Arc<Signal>,
    request: &Request,
    holds: &mut Holds,
) -> Result<()> {
    let to_raise = ended.clone();
    request.on_end(move |_| to_raise.raise(1));
    holds.push(Box::new(ended.clone()));
    // SAFETY: `close` keeps `holds` until the stream has passed.
    unsafe { ended.await_on(queue, 1) }
}

pub fn open_reached(waiting: &mut Vec<Waiter>) {
    let ready = |waiter: &mut Waiter| {
        waiter.signal.has_reached(waiter.count) || waiter.broken.get().is_some()
    };
    for Waiter { signal, count, broken, then } in waiting.extract_if(.., ready) {
        let stopped_short = broken.get().filter(|_| !signal.has_reached(count));
        then(stopped_short.cloned().map_or(Ok(()), Err));
    }
}
