//! An operation in progress, and everything that must outlive it.

use crate::error::{Result, bail};
use crate::sys::background;
use crate::sys::cuda::Event;
use crate::sys::poller::Pace;
use crate::sys::shelf::Lease;
use parking_lot::{Condvar, Mutex};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What an operation uses. It is dropped when the operation ends, before anyone is told so.
pub type Holds = Vec<Box<dyn Send>>;

type Hook = Box<dyn FnOnce(&Result<()>) + Send>;

pub struct Request {
    /// Present if the GPU ends this request, and not a host thread.
    event: Option<Lease<Event>>,
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    result: Option<Result<()>>,
    holds: Holds,
    hooks: Vec<Hook>,
}

/// CUDA cannot wait for an event with a timeout, so a waiter polls.
const WAITER_PACE: Pace =
    Pace { spin: Duration::from_micros(500), shortest_nap: Duration::from_micros(10) };

impl Request {
    /// A request that a host thread will `finish`.
    pub fn on_host(holds: Holds) -> Arc<Self> {
        Self::new(None, holds)
    }

    /// A request that ends when `event`, already recorded, passes.
    pub fn on_gpu(event: Lease<Event>, holds: Holds) -> Arc<Self> {
        Self::new(Some(event), holds)
    }

    pub fn succeeded() -> Arc<Self> {
        let request = Self::on_host(Holds::new());
        request.finish(Ok(()));
        request
    }

    fn new(event: Option<Lease<Event>>, holds: Holds) -> Arc<Self> {
        Arc::new(Self {
            event,
            state: Mutex::new(State { holds, ..State::default() }),
            ended: Condvar::new(),
        })
    }

    pub fn event(&self) -> Option<&Event> {
        self.event.as_deref()
    }

    /// Ends the request, unless it has ended already. Never waits for the GPU.
    pub fn finish(&self, result: Result<()>) {
        background::scope(|| {
            let mut state = self.state.lock();
            if state.result.is_some() {
                return;
            }
            state.holds.clear();
            state.result = Some(result.clone());
            let hooks = std::mem::take(&mut state.hooks);
            drop(state);
            self.ended.notify_all();
            hooks.into_iter().for_each(|hook| hook(&result));
        });
    }

    /// Calls `hook` once the request has ended, on whichever thread sees that first.
    pub fn on_end(&self, hook: impl FnOnce(&Result<()>) + Send + 'static) {
        let mut state = self.state.lock();
        match state.result.clone() {
            Some(result) => {
                drop(state);
                hook(&result);
            }
            None => state.hooks.push(Box::new(hook)),
        }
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
                None => std::thread::yield_now(),
            }
        }
    }

    pub fn join(&self) -> Result<()> {
        self.wait(Duration::MAX)
    }
}
