//! Host work in stream order.
//!
//! The stream raises one signal when it reaches the work, then waits on another that the work raises
//! when it ends. Everything is queued at submit. The host side only reads and writes those words,
//! because while a stream is held a CUDA call can block behind the caller's `cudaFree`, which
//! itself waits for the stream.

use super::after::Turn;
use super::hold::hold_until_end;
use super::order::Order;
use super::queue::Queue;
use super::scheduler::Scheduler;
use super::signal::Signal;
use super::signal_waiter::{Broken, FLAG_PACE, break_on_fault};
use crate::error::{Result, catch_panic};
use crate::primitives::Instant;
use crate::request::{Holds, Request};
use std::sync::Arc;

/// Host work to put in order.
pub struct HostWork<'a, Start> {
    pub request: &'a Arc<Request>,
    pub broken: Broken,
    /// Gets an error if the stream broke first. It is brief, calls no CUDA, and either way leads to
    /// the request's end.
    pub start: Start,
}

/// A `Turn`, with the scheduler if it has a stream. Work with no stream then never starts CUDA.
#[derive(Clone, Copy)]
pub struct HostTurn<'a> {
    pub turn: Turn<'a>,
    pub scheduler: Option<&'a Scheduler>,
}

impl HostTurn<'_> {
    /// Starts work that only host threads do, now or when its turn comes. On an error nothing is running.
    pub fn start(self, work: HostWork<impl FnOnce(Result<()>) + Send + 'static>) -> Result<()> {
        let HostWork { request, broken, start } = work;
        let start = self.turn.put_off(request, start);
        let Some((scheduler, stream)) = self.scheduler.zip(self.turn.order.stream()) else {
            start(Ok(()));
            return Ok(());
        };
        let holds_stream = matches!(self.turn.order, Order::Within(_));
        let work = HostWork { request, broken, start };
        scheduler.run_in_order(scheduler.queue(stream)?, work, holds_stream, |_, _| Ok(()))
    }

    /// Waits on the host until the work's turn has come. Work that blocks has no predecessor left.
    pub fn wait(self) -> Result<()> {
        match self.scheduler.zip(self.turn.order.stream()) {
            Some((scheduler, stream)) => scheduler.catch_up(stream),
            None => Ok(()),
        }
    }
}

impl Scheduler {
    /// Starts host work once the stream has run its earlier work. With `holds_stream`, its later work
    /// waits for the request's end. `beside` queues what the GPU does meanwhile.
    ///
    /// On an error nothing is running.
    pub fn run_in_order(
        &self,
        queue: Queue,
        work: HostWork<impl FnOnce(Result<()>) + Send + 'static>,
        holds_stream: bool,
        beside: impl FnOnce(&Queue, &mut Holds) -> Result<()>,
    ) -> Result<()> {
        let HostWork { request, broken, start } = work;
        let reached = self.signal(1)?;
        let ended = if holds_stream { Some(self.signal(1)?) } else { None };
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
                break_on_fault(&passed, broken);
                Ok(())
            }
            Err(error) => {
                let _ = broken.set(error.clone());
                let _ = request.join();
                Err(error)
            }
        }
    }
}

/// Returns once the stream has raised the signal, or has faulted.
fn wait_on_host(queue: &Queue, signal: &Signal) {
    let start = Instant::now();
    while !signal.has_reached(1) && queue.current.check_for_fault(queue.stream).is_ok() {
        FLAG_PACE.pause(start.elapsed());
    }
}
