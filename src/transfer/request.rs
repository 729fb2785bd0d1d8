//! An operation in progress, and everything that must outlive it.

use crate::error::{Result, bail};
use crate::sys::background;
use crate::sys::cuda::Event;
use crate::sys::poller::Pace;
use crate::sys::shelf::Lease;
use parking_lot::{Condvar, Mutex};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// What an operation uses. It is dropped when the operation ends, before anyone is told so.
pub type Holds = Vec<Box<dyn Send>>;

type Hook = Box<dyn FnOnce(&Result<()>) + Send>;

pub struct Request {
    /// Present if the GPU ends this request, and not a host thread.
    event: Option<Lease<Event>>,
    state: Mutex<State>,
    ended: Condvar,
    cancelled: AtomicBool,
    bad_entries: OnceLock<Vec<u32>>,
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

    fn new(event: Option<Lease<Event>>, holds: Holds) -> Arc<Self> {
        Arc::new(Self {
            event,
            state: Mutex::new(State { holds, ..State::default() }),
            ended: Condvar::new(),
            cancelled: AtomicBool::new(false),
            bad_entries: OnceLock::new(),
        })
    }

    pub fn event(&self) -> Option<&Event> {
        self.event.as_deref()
    }

    /// Asks host threads to leave out the work that they have not started.
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    /// Ends the request, unless it has ended already. Never waits for the GPU.
    pub fn finish(&self, result: Result<()>) {
        self.finish_with(result, None);
    }

    /// As `finish`, where it is known which entries of the source's id list are bad.
    pub fn finish_with(&self, result: Result<()>, bad_entries: Option<Vec<u32>>) {
        background::scope(|| {
            let mut state = self.state.lock();
            if state.result.is_some() {
                return;
            }
            state.holds.clear();
            if let Some(entries) = bad_entries {
                self.bad_entries.get_or_init(|| entries);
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

    /// Which of the source's `count` blocks did not arrive intact; `None` while it is running.
    pub fn bad_entries(&self, count: usize) -> Option<&[u32]> {
        let failed = self.poll()?.is_err();
        Some(self.bad_entries.get_or_init(|| (0..if failed { count as u32 } else { 0 }).collect()))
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
