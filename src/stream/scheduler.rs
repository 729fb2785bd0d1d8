//! Finds the stream for an operation's work, and notices when work on streams ends.
//!
//! Nothing here loads a kernel, so it can be set up while a stream is held.

use super::backlog::Backlog;
use super::order::{Order, WaitsFor, WorkClass};
use super::queue::{Queue, Recorded, end_passed};
use super::signal::{Flag, Signal};
use super::signal_waiter::{Broken, FLAG_PACE, SignalWaiter, start_reached};
use super::slab::Slab;
use crate::error::{Result, bail};
use crate::plan::GpuDirection;
use crate::request::{Holds, Request};
use crate::sync::{FreeList, KeyedFreeList, Pace, Poller, Priority};
use crate::sys::cuda::{Device, Event, OwnedStream, Stream};
use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

const MAX_OWN_STREAMS: usize = 256;

const IDLE_PACE: Pace = Pace { spin: Duration::ZERO, shortest_nap: Duration::from_millis(1) };
const PROMPT_PACE: Pace =
    Pace { spin: Duration::from_micros(20), shortest_nap: Duration::from_micros(50) };

pub struct Scheduler {
    pub device: Arc<Device>,
    pub slab: Slab,
    pub backlog: Backlog,
    events: Arc<FreeList<Event>>,
    flags: Arc<FreeList<Flag>>,
    /// Ends GPU requests that nobody waits for, so that what they hold is let go. It calls CUDA,
    /// so no stream may depend on it.
    idle_event_poller: Poller<Recorded>,
    /// Starts host work when its stream reaches it. Streams depend on it, so it never calls CUDA.
    flag_poller: Poller<SignalWaiter>,
    /// Ends GPU requests whose end somebody has asked to be told of.
    prompt_event_poller: Poller<Arc<Request>>,
    own_streams: Arc<KeyedFreeList<StreamKey, OwnedStream>>,
}

/// What work must have in common to share one of our streams.
#[derive(PartialEq)]
struct StreamKey {
    /// The id of the caller's stream that it starts after, if any.
    after: Option<u64>,
    class: WorkClass,
}

impl Scheduler {
    pub fn new(device: Arc<Device>) -> Result<Self> {
        let end_all = |requests: &mut Vec<Arc<Request>>| requests.retain(|it| !it.has_ended());
        Ok(Self {
            slab: Slab::new(&device)?,
            device,
            backlog: Backlog::default(),
            events: FreeList::new(usize::MAX),
            flags: FreeList::new(usize::MAX),
            idle_event_poller: Poller::start("kvlift-events", IDLE_PACE, end_passed)?,
            flag_poller: Poller::start("kvlift-flags", FLAG_PACE, start_reached)?,
            prompt_event_poller: Poller::start("kvlift-prompt", PROMPT_PACE, end_all)?,
            own_streams: KeyedFreeList::new(MAX_OWN_STREAMS),
        })
    }

    pub fn queue(&self, stream: Stream) -> Result<Queue<'_>> {
        let queue = self.unwatched_queue(stream, &self.events)?;
        Ok(Queue { poller: Some(&self.idle_event_poller), ..queue })
    }

    /// As `queue`, but its request ends on one of `events`, and the caller must `watch_closely`.
    pub fn unwatched_queue(
        &self,
        stream: Stream,
        events: &Arc<FreeList<Event>>,
    ) -> Result<Queue<'_>> {
        let current = self.device.enter()?;
        current.check_stream(stream)?;
        let stream_id = current.stream_id(stream)?;
        let end = events.lease(|| Event::new(&self.device))?;
        Ok(Queue {
            current,
            stream,
            stream_id,
            end,
            device: &self.device,
            events: &self.events,
            near_end: OnceCell::new(),
            poller: None,
        })
    }

    /// The caller's stream if the work is within it, else one of ours, which `holds` then keeps.
    pub fn queue_for(
        &self,
        order: Order,
        class: WorkClass,
        holds: &mut Holds,
    ) -> Result<Queue<'_>> {
        let after = match order {
            Order::Within(stream) => return self.queue(stream),
            Order::After(stream) => {
                let current = self.device.enter()?;
                current.check_stream(stream)?;
                Some(current.stream_id(stream)?)
            }
            Order::Unordered => None,
        };
        let key = StreamKey { after, class };
        let Some(own) = self.own_streams.claim(key, || OwnedStream::new(&self.device))? else {
            bail!(Busy, "all {MAX_OWN_STREAMS} of the context's own streams have work in flight");
        };
        holds.push(Box::new(own.in_flight()));
        if let Order::After(leader) = order {
            let queue = self.queue(own.get())?;
            let started = self.events.lease(|| Event::new(&self.device))?;
            queue.current.record(leader, &started)?;
            queue.current.wait_event(queue.stream, &started)?;
            // Our stream stays this leader's while it waits, even if the work is then refused.
            queue.close(Ok(()), vec![Box::new(own.in_flight())])?;
        }
        self.queue(own.get())
    }

    /// One of our streams, for hashing beside a copy across the link. It starts after what `leader` has
    /// been given so far.
    pub fn queue_beside(&self, leader: &Queue, holds: &mut Holds) -> Result<Queue<'_>> {
        let class = WorkClass {
            direction: GpuDirection::DeviceToDevice,
            priority: Priority::Normal,
            waits_for: WaitsFor::Copy,
            follows: None,
        };
        self.queue_for(Order::After(leader.stream), class, holds)
    }

    /// Waits on the host for the work queued on `stream` so far.
    pub fn catch_up(&self, stream: Stream) -> Result<()> {
        self.queue(stream)?.close(Ok(()), Holds::new())?.join()
    }

    /// A signal that counts from 1 to `last`.
    pub fn signal(&self, last: u32) -> Result<Arc<Signal>> {
        let flag = self.flags.lease(|| Flag::new(&self.slab))?;
        Ok(Arc::new(Signal::new(flag, last)))
    }

    /// Calls `then`, which is brief and calls no CUDA, once the signal has reached `count`. It gets
    /// an error if the work breaks first.
    pub fn when(
        &self,
        signal: Arc<Signal>,
        count: u32,
        broken: Broken,
        then: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.flag_poller.watch(SignalWaiter { signal, count, broken, then: Box::new(then) });
    }

    /// Has the request's end noticed within microseconds, though nobody waits for it.
    pub fn watch_closely(&self, request: Arc<Request>) {
        self.prompt_event_poller.watch(request);
    }

    /// Lets go of what ended requests hold, without waiting for the poller's next round.
    pub fn collect(&self) {
        self.idle_event_poller.sweep_now();
    }
}
