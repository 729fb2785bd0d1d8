//! Puts requests in order on CUDA streams, and notices when they end.
//!
//! Nothing here loads a kernel, so it can be set up while a stream is held.

mod flag;
mod gate;
mod side;
mod slab;

pub use flag::Signal;
pub use gate::{Broken, HostWork};
pub use side::{Kind, Order, WaitsFor};
pub use slab::{Pinned, Slab};

use super::request::{Holds, Request, Verdict};
use crate::error::{Error, Result};
use crate::primitives::Instant;
use crate::sys::cuda::{Current, Device, Event, OwnedStream, Stream};
use crate::sys::poller::{Pace, Poller};
use crate::sys::seats::Seats;
use crate::sys::shelf::{Lease, Shelf};
use flag::Flag;
use gate::Waiter;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub struct Timeline {
    pub device: Arc<Device>,
    pub slab: Slab,
    events: Arc<Shelf<Event>>,
    flags: Arc<Shelf<Flag>>,
    /// Ends GPU requests that nobody waits for, so that what they hold is let go. It calls CUDA,
    /// so no stream may depend on it.
    reaper: Poller<Tracked>,
    /// Starts host work when its stream reaches it. Streams depend on it, so it never calls CUDA.
    gatekeeper: Poller<Waiter>,
    /// Ends GPU requests whose end somebody has asked to be told of.
    lookout: Poller<Arc<Request>>,
    /// By the caller's stream that they start after, if any.
    side_streams: Arc<Seats<(Option<u64>, Kind), OwnedStream>>,
}

struct Tracked {
    stream_id: u64,
    /// Its event was recorded at some moment in here.
    recorded: Range<Instant>,
    request: Arc<Request>,
}

/// A caller's or our own stream, entered and ready for work.
pub struct Queue<'a> {
    pub current: Current<'a>,
    pub stream: Stream,
    pub stream_id: u64,
    /// Leased first, so that queued work never lacks an event to end on.
    end: Lease<Event>,
    reaper: Option<&'a Poller<Tracked>>,
}

const REAPER_PACE: Pace = Pace { spin: Duration::ZERO, shortest_nap: Duration::from_millis(1) };

const LOOKOUT_PACE: Pace =
    Pace { spin: Duration::from_micros(20), shortest_nap: Duration::from_micros(50) };

impl Timeline {
    pub fn new(device: Arc<Device>) -> Result<Self> {
        Ok(Self {
            slab: Slab::new(&device)?,
            device,
            events: Shelf::new(usize::MAX),
            flags: Shelf::new(usize::MAX),
            reaper: Poller::start("kvlift-reaper", REAPER_PACE, reap)?,
            gatekeeper: Poller::start("kvlift-gate", gate::PACE, gate::open_reached)?,
            lookout: Poller::start(
                "kvlift-lookout",
                LOOKOUT_PACE,
                |requests: &mut Vec<Arc<Request>>| {
                    requests.retain(|request| request.poll().is_none())
                },
            )?,
            side_streams: Seats::new(side::MAX_SIDE_STREAMS),
        })
    }

    pub fn queue(&self, stream: Stream) -> Result<Queue<'_>> {
        Ok(Queue { reaper: Some(&self.reaper), ..self.unwatched_queue(stream, &self.events)? })
    }

    /// As `queue`, but its request ends on one of `events`, and the caller must `watch_closely`.
    pub fn unwatched_queue(&self, stream: Stream, events: &Arc<Shelf<Event>>) -> Result<Queue<'_>> {
        let current = self.device.enter()?;
        current.check_stream(stream)?;
        let (stream_id, end) =
            (current.stream_id(stream)?, events.lease(|| Event::new(&self.device))?);
        Ok(Queue { current, stream, stream_id, end, reaper: None })
    }

    /// Waits on the host for the work queued on `stream` so far.
    pub fn catch_up(&self, stream: Stream) -> Result<()> {
        self.queue(stream)?.close(Ok(()), Holds::new())?.join()
    }

    /// Makes later work on `stream` wait for `request` to end, well or badly.
    pub fn make_wait(&self, stream: Stream, request: &Request) -> Result<()> {
        let queue = self.queue(stream)?;
        match request.event() {
            Some(event) => queue.current.wait_event(stream, event),
            None if request.poll().is_some() => Ok(()),
            None if request.calls_cuda => {
                let _ = request.join();
                Ok(())
            }
            None => {
                let mut holds = Holds::new();
                let queued = gate::hold_until_end(&queue, self.signal(1)?, request, &mut holds);
                queue.close(queued, holds).map(drop)
            }
        }
    }

    pub fn watch_closely(&self, request: Arc<Request>) {
        self.lookout.watch(request);
    }

    /// Lets go of what ended requests hold, without waiting for the reaper's next round.
    pub fn collect(&self) {
        self.reaper.sweep_now();
    }
}

impl Queue<'_> {
    /// Has the follower's later work wait for what has been queued here; failing that, the host waits.
    pub fn lead(self, follower: &Queue) -> Result<()> {
        self.current
            .record(self.stream, &self.end)
            .and_then(|()| self.current.wait_event(follower.stream, &self.end))
            .inspect_err(|_| drop(self.current.synchronize(self.stream)))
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
        verdict: Option<Verdict>,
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
        let request = Request::on_gpu(self.end, holds, verdict);
        if let Some(reaper) = self.reaper {
            reaper.watch(Tracked {
                stream_id: self.stream_id,
                recorded: before..Instant::now(),
                request: request.clone(),
            });
        }
        Ok(request)
    }
}

fn reap(tracked: &mut Vec<Tracked>) {
    // What follows a running request on its stream is running too, and needs no query.
    let mut running_since = HashMap::new();
    tracked.retain(|Tracked { stream_id, recorded, request }| {
        let follows = running_since.get(stream_id).is_some_and(|since| *since < recorded.start);
        let running = follows || request.poll().is_none();
        if running {
            running_since.entry(*stream_id).or_insert(recorded.end);
        }
        running
    });
}
