//! An operation in progress, and everything that must outlive it.

use super::outcome::Outcome;
use crate::error::{Result, bail};
use crate::primitives::atomic::{AtomicBool, AtomicUsize, Ordering};
use crate::primitives::{Condvar, Instant, Mutex, OnceLock, thread};
use crate::sync::{Lease, Pace};
use crate::sys::background;
use crate::sys::cuda::Event;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// What an operation uses. It is dropped when the operation ends, before anyone is told so.
pub type Holds = Vec<Box<dyn Send>>;

/// Turns the result of the GPU's work into the request's outcome, while the holds are still kept.
pub type Finalizer = Box<dyn FnOnce(Result<()>) -> Outcome + Send>;

type EndHook = Box<dyn FnOnce(&Outcome) + Send>;

pub struct Request {
    ended_by: EndedBy,
    /// Host threads call CUDA on the way to its end, which a held stream can block.
    calls_cuda: bool,
    state: Mutex<State>,
    ended: Condvar,
    cancelled: AtomicBool,
    on_cancel: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

enum EndedBy {
    /// A host thread calls `finish`.
    Host,
    /// Whoever polls it finds that this event has passed.
    Event {
        end: Lease<Event>,
        /// It passes a little earlier, in long work.
        near_end: Option<Lease<Event>>,
    },
    /// The end of other requests, or something that follows it. Whatever runs those keeps them alive.
    Others(Others),
}

struct Others {
    requests: Vec<Weak<Request>>,
    needs_polling: bool,
    /// There is no work besides theirs.
    are_all: bool,
}

#[derive(Default)]
struct State {
    outcome: Option<Outcome>,
    holds: Holds,
    hooks: Vec<EndHook>,
    finalizer: Option<Finalizer>,
}

/// CUDA cannot wait for an event with a timeout, so a waiter polls.
pub const WAITER_PACE: Pace =
    Pace { spin: Duration::from_micros(500), shortest_nap: Duration::from_micros(10) };

impl Request {
    /// A request that a host thread will `finish`.
    pub fn on_host(holds: Holds, finalizer: Option<Finalizer>) -> Arc<Self> {
        Self::new(EndedBy::Host, false, State { holds, finalizer, ..State::default() })
    }

    /// As `on_host`, for threads that call CUDA on the way. No stream may wait for it.
    pub fn on_cuda_threads(finalizer: Option<Finalizer>) -> Arc<Self> {
        Self::new(EndedBy::Host, true, State { finalizer, ..State::default() })
    }

    /// A request that ends when `end`, already recorded, passes.
    pub fn on_gpu(
        end: Lease<Event>,
        near_end: Option<Lease<Event>>,
        holds: Holds,
        finalizer: Option<Finalizer>,
    ) -> Arc<Self> {
        Self::new(
            EndedBy::Event { end, near_end },
            false,
            State { holds, finalizer, ..State::default() },
        )
    }

    /// A request that goes on after `inner`, and passes a cancel on to it.
    ///
    /// `then` gets the outcome of `inner` and the new request, which it must finish, at once or
    /// later. It runs as a hook of `on_end`.
    pub fn wrap(
        inner: &Arc<Self>,
        then: impl FnOnce(Outcome, Arc<Self>) + Send + 'static,
    ) -> Arc<Self> {
        let outer = Self::after(std::slice::from_ref(inner), false, State::default());
        let to_finish = outer.clone();
        inner.on_end(move |outcome| then(outcome.clone(), to_finish));
        outer
    }

    /// A request that ends when all of `parts` have, and passes a cancel on to them. There is at least
    /// one. The finalizer alone decides the outcome.
    pub fn of_parts(parts: &[Arc<Self>], finalizer: Finalizer) -> Arc<Self> {
        let state = State { finalizer: Some(finalizer), ..State::default() };
        let whole = Self::after(parts, true, state);
        let running = Arc::new(AtomicUsize::new(parts.len()));
        for part in parts {
            let whole = whole.clone();
            let running = running.clone();
            part.on_end(move |_| {
                if running.fetch_sub(1, Ordering::AcqRel) == 1 {
                    whole.finish(Ok(()));
                }
            });
        }
        whole
    }

    fn after(others: &[Arc<Self>], are_all: bool, state: State) -> Arc<Self> {
        let ended_by = EndedBy::Others(Others {
            requests: others.iter().map(Arc::downgrade).collect(),
            needs_polling: others.iter().any(|other| other.needs_polling()),
            are_all,
        });
        Self::new(ended_by, others.iter().any(|other| other.calls_cuda), state)
    }

    fn new(ended_by: EndedBy, calls_cuda: bool, state: State) -> Arc<Self> {
        Arc::new(Self {
            ended_by,
            calls_cuda,
            state: Mutex::new(state),
            ended: Condvar::new(),
            cancelled: AtomicBool::new(false),
            on_cancel: OnceLock::new(),
        })
    }

    /// The event that ends it, if one does.
    pub fn event(&self) -> Option<&Event> {
        match &self.ended_by {
            EndedBy::Event { end, .. } => Some(end),
            EndedBy::Host | EndedBy::Others(_) => None,
        }
    }

    /// The requests that it follows and that may still be running.
    pub fn others(&self) -> impl Iterator<Item = Arc<Self>> {
        let requests = match &self.ended_by {
            EndedBy::Others(others) => &others.requests[..],
            EndedBy::Host | EndedBy::Event { .. } => &[],
        };
        requests.iter().filter_map(Weak::upgrade)
    }

    /// Whether `others` has all of its work.
    pub fn is_of_parts(&self) -> bool {
        matches!(&self.ended_by, EndedBy::Others(others) if others.are_all)
    }

    /// Whether an event ends it, and nothing but a fault of the whole GPU can make it fail.
    pub fn is_plain_gpu_work(&self) -> bool {
        let state = self.state.lock();
        self.event().is_some() && state.finalizer.is_none() && state.outcome.is_none()
    }

    /// Whether its end is noticed only when somebody polls it.
    pub fn needs_polling(&self) -> bool {
        match &self.ended_by {
            EndedBy::Host => false,
            EndedBy::Event { .. } => true,
            EndedBy::Others(others) => others.needs_polling,
        }
    }

    pub fn calls_cuda(&self) -> bool {
        self.calls_cuda
    }

    /// Asks host threads to leave out the work that they have not started.
    pub fn cancel(&self) {
        if self.cancelled.swap(true, Ordering::Relaxed) {
            return;
        }
        if let Some(hook) = self.on_cancel.get() {
            hook();
        }
        self.others().for_each(|other| other.cancel());
    }

    /// Has the first `cancel` call `hook`, which is brief. A request has at most one such hook.
    pub fn on_cancel(&self, hook: impl Fn() + Send + Sync + 'static) {
        self.on_cancel.get_or_init(|| Box::new(hook));
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Ends the request, unless it has ended already. Never waits for the GPU.
    pub fn finish(&self, result: Result<()>) {
        self.finish_with(result.into());
    }

    /// As `finish`, where it may be known which blocks are bad.
    pub fn finish_with(&self, outcome: Outcome) {
        background::scope(|| {
            let mut state = self.state.lock();
            if state.outcome.is_some() {
                return;
            }
            let outcome = match state.finalizer.take() {
                Some(finalizer) => finalizer(outcome.result),
                None => outcome,
            };
            state.holds.clear();
            for hook in state.hooks.drain(..) {
                hook(&outcome);
            }
            state.outcome = Some(outcome);
            self.ended.notify_all();
        });
    }

    /// Calls `hook` as the request ends, on whichever thread sees that first and before any other
    /// is told; or now, if it has ended.
    ///
    /// A hook runs under the request's lock, perhaps on a thread that a stream waits for. So it is
    /// brief, calls no CUDA, and does not use this request.
    pub fn on_end(&self, hook: impl FnOnce(&Outcome) + Send + 'static) {
        let mut state = self.state.lock();
        match &state.outcome {
            Some(outcome) => hook(outcome),
            None => state.hooks.push(Box::new(hook)),
        }
    }

    /// The outcome, if the request has ended.
    pub fn poll(&self) -> Option<Outcome> {
        if let Some(outcome) = &self.state.lock().outcome {
            return Some(outcome.clone());
        }
        match &self.ended_by {
            EndedBy::Host => return None,
            EndedBy::Others(_) => self.others().for_each(|other| drop(other.poll())),
            EndedBy::Event { end, .. } => match end.has_passed() {
                Ok(false) => return None,
                Ok(true) => self.finish(Ok(())),
                Err(fault) => self.finish(Err(fault)),
            },
        }
        self.state.lock().outcome.clone()
    }

    pub fn has_ended(&self) -> bool {
        self.poll().is_some()
    }

    fn is_near_end(&self) -> bool {
        match &self.ended_by {
            EndedBy::Event { near_end: Some(event), .. } => event.has_passed().unwrap_or(true),
            _ => self.others().any(|other| other.is_near_end()),
        }
    }

    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        // The naps start afresh from then on, so that the last one does not add to the time of long work.
        let mut near_end_at = None;
        loop {
            if let Some(outcome) = self.poll() {
                return outcome.result;
            }
            let waited = start.elapsed();
            if waited >= timeout {
                bail!(Timeout, "the request is still running after {timeout:?}");
            }
            let time_left = timeout - waited;
            if !self.needs_polling() {
                self.sleep(time_left);
            } else if let Some(nap) = WAITER_PACE.nap(waited - near_end_at.unwrap_or_default()) {
                if near_end_at.is_none() && self.is_near_end() {
                    near_end_at = Some(waited);
                } else {
                    self.sleep(nap.min(time_left));
                }
            } else {
                thread::yield_now();
            }
        }
    }

    /// Returns early if the request ends.
    fn sleep(&self, time: Duration) {
        let is_running = |state: &mut State| state.outcome.is_none();
        self.ended.wait_while_for(&mut self.state.lock(), is_running, time);
    }

    pub fn join(&self) -> Result<()> {
        self.wait(Duration::MAX)
    }
}
