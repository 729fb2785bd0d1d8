//! An operation in progress, and everything that must outlive it.

use crate::error::{Result, bail};
use crate::primitives::Instant;
use crate::primitives::OnceLock;
use crate::primitives::atomic::{AtomicBool, Ordering};
use crate::primitives::thread;
use crate::primitives::{Condvar, Mutex};
use crate::sys::background;
use crate::sys::cuda::Event;
use crate::sys::poller::Pace;
use crate::sys::shelf::Lease;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// What an operation uses. It is dropped when the operation ends, before anyone is told so.
pub type Holds = Vec<Box<dyn Send>>;

/// Turns how the work went into the result.
pub type Verdict = Box<dyn FnOnce(Result<()>) -> (Result<()>, Harm) + Send>;

type Hook = Box<dyn FnOnce(&Result<()>) + Send>;

/// What a request did not get done, as ascending entries of one end's id list.
#[derive(Default)]
pub struct Harm {
    pub bad: Vec<u32>,
    /// Those of the bad ones whose destination a peer may still write, while any of `causes` lives.
    pub unsettled: Vec<u32>,
    pub causes: Vec<Weak<()>>,
}

impl Harm {
    pub fn still_unsettled(&self) -> &[u32] {
        if self.causes.iter().any(|cause| cause.strong_count() > 0) { &self.unsettled } else { &[] }
    }
}

pub struct Request {
    /// Present if the GPU ends this request, and not a host thread.
    event: Option<Lease<Event>>,
    /// The host threads that end it call CUDA, which a held stream can block.
    pub calls_cuda: bool,
    state: Mutex<State>,
    ended: Condvar,
    cancelled: AtomicBool,
    on_cancel: OnceLock<Box<dyn Fn() + Send + Sync>>,
    harm: OnceLock<Harm>,
}

#[derive(Default)]
struct State {
    result: Option<Result<()>>,
    holds: Holds,
    hooks: Vec<Hook>,
    verdict: Option<Verdict>,
}

/// CUDA cannot wait for an event with a timeout, so a waiter polls.
const WAITER_PACE: Pace =
    Pace { spin: Duration::from_micros(500), shortest_nap: Duration::from_micros(10) };

impl Request {
    /// A request that a host thread will `finish`.
    pub fn on_host(holds: Holds) -> Arc<Self> {
        Arc::new(Self::new(None, State { holds, ..State::default() }))
    }

    /// As `on_host`, with nothing to hold.
    pub fn on_host_threads(calls_cuda: bool) -> Arc<Self> {
        Arc::new(Self { calls_cuda, ..Self::new(None, State::default()) })
    }

    /// A request that ends when `event`, already recorded, passes.
    pub fn on_gpu(event: Lease<Event>, holds: Holds, verdict: Option<Verdict>) -> Arc<Self> {
        Arc::new(Self::new(Some(event), State { holds, verdict, ..State::default() }))
    }

    fn new(event: Option<Lease<Event>>, state: State) -> Self {
        Self {
            event,
            calls_cuda: false,
            state: Mutex::new(state),
            ended: Condvar::new(),
            cancelled: AtomicBool::new(false),
            on_cancel: OnceLock::new(),
            harm: OnceLock::new(),
        }
    }

    pub fn event(&self) -> Option<&Event> {
        self.event.as_deref()
    }

    /// Asks host threads to leave out the work that they have not started.
    pub fn cancel(&self) {
        if !self.cancelled.swap(true, Ordering::Relaxed) {
            self.on_cancel.get().into_iter().for_each(|hook| hook());
        }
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
        self.finish_with(result, None);
    }

    /// As `finish`, where it is known which blocks are bad.
    pub fn finish_with(&self, result: Result<()>, harm: Option<Harm>) {
        background::scope(|| {
            let mut state = self.state.lock();
            if state.result.is_some() {
                return;
            }
            let (result, harm) = match state.verdict.take().map(|verdict| verdict(result.clone())) {
                Some((result, harm)) => (result, Some(harm)),
                None => (result, harm),
            };
            state.holds.clear();
            if let Some(harm) = harm {
                self.harm.get_or_init(|| harm);
            }
            state.hooks.drain(..).for_each(|hook| hook(&result));
            state.result = Some(result);
            self.ended.notify_all();
        });
    }

    /// Calls `hook` as the request ends, on whichever thread sees that first and before any other
    /// is told; or now, if it has ended. A hook is brief, and does not use this request.
    pub fn on_end(&self, hook: impl FnOnce(&Result<()>) + Send + 'static) {
        let mut state = self.state.lock();
        match &state.result {
            Some(result) => hook(result),
            None => state.hooks.push(Box::new(hook)),
        }
    }

    /// Which of its `count` blocks did not arrive intact; `None` while it is running.
    pub fn harm(&self, count: usize) -> Option<&Harm> {
        let failed = self.poll()?.is_err();
        let bad = || (0..if failed { count as u32 } else { 0 }).collect();
        Some(self.harm.get_or_init(|| Harm { bad: bad(), ..Harm::default() }))
    }

    /// The result, if the request has ended.
    pub fn poll(&self) -> Option<Result<()>> {
        let result = self.state.lock().result.clone();
        if result.is_some() {
            return result;
        }
        match self.event()?.has_passed() {
            Ok(false) => return None,
            passed => self.finish(passed.map(drop)),
        }
        self.state.lock().result.clone()
    }

    pub fn wait(&self, timeout: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            if let Some(result) = self.poll() {
                return result;
            }
            let waited = start.elapsed();
            if waited >= timeout {
                bail!(Timeout, "the request is still running after {timeout:?}");
            }
            let nap =
                if self.event.is_some() { WAITER_PACE.nap(waited) } else { Some(Duration::MAX) };
            match nap {
                Some(nap) => {
                    let running = |state: &mut State| state.result.is_none();
                    self.ended.wait_while_for(
                        &mut self.state.lock(),
                        running,
                        nap.min(timeout - waited),
                    );
                }
                None => thread::yield_now(),
            }
        }
    }

    pub fn join(&self) -> Result<()> {
        self.wait(Duration::MAX)
    }
}
