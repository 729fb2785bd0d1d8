//! Frees CUDA resources for background code.
//!
//! Freeing device or pinned memory waits for every stream, including one that is held until a
//! kvlift thread finishes a copy. If that thread did the freeing it would wait for itself. So a
//! free that falls to background code is passed to a thread of its own, which nothing waits for.

use crate::error::catch_panic;
use crate::primitives::Mutex;
use crate::primitives::thread;
use crate::sys::background;
use crate::sys::fork::ForkGuard;
use crate::sys::starter::Starter;
use std::collections::VecDeque;
use std::sync::Arc;

/// Its thread runs only while there is something to free.
pub struct DeferredFree {
    starter: Arc<Starter>,
    pending: Arc<Mutex<Pending>>,
}

#[derive(Default)]
struct Pending {
    queue: VecDeque<Box<dyn FnOnce() + Send>>,
    running: bool,
}

impl DeferredFree {
    pub fn new(starter: Arc<Starter>) -> Self {
        Self { starter, pending: Arc::default() }
    }

    /// Runs a call that may wait for the whole GPU: at once for a caller, later for background code.
    pub fn dispose(&self, free: impl FnOnce() + Send + 'static) {
        if !background::is_active() {
            return free();
        }
        let mut pending = self.pending.lock();
        pending.queue.push_back(Box::new(free));
        if !pending.running {
            let shared = self.pending.clone();
            let fork_guard = ForkGuard::default();
            let thread = thread::Builder::new().name("kvlift-free".into());
            // If no thread can start, the free stays queued for the next attempt.
            let spawn = || thread.spawn(move || free_pending(&shared, fork_guard));
            pending.running = self.starter.start(spawn).is_ok();
        }
    }
}

fn free_pending(pending: &Mutex<Pending>, _fork_guard: ForkGuard) {
    loop {
        let mut pending = pending.lock();
        let Some(free) = pending.queue.pop_front() else {
            pending.running = false;
            return;
        };
        drop(pending);
        let _ = catch_panic(|| {
            free();
            Ok(())
        });
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use std::sync::mpsc;

    fn disposing_thread() -> thread::ThreadId {
        let deferred = DeferredFree::new(Arc::new(Starter::new().unwrap()));
        let (sender, receiver) = mpsc::channel();
        deferred.dispose(move || sender.send(thread::current().id()).unwrap());
        receiver.recv().unwrap()
    }

    #[test]
    fn only_callers_free_on_their_own_thread() {
        assert_ne!(background::scope(disposing_thread), thread::current().id());
        assert_eq!(disposing_thread(), thread::current().id());
    }
}
