//! Frees CUDA resources for background code.
//!
//! Freeing device or pinned memory waits for every stream, including one that is held until a
//! kvlift thread finishes a copy. If that thread did the freeing it would wait for itself. So a
//! free that falls to background code is passed to a janitor thread, which nothing waits for.

use super::background;
use super::fork::Presence;
use super::starter::Starter;
use crate::error::catch_panic;
use crate::primitives::Mutex;
use crate::primitives::thread;
use std::collections::VecDeque;
use std::sync::Arc;

/// Its thread runs only while there is something to free.
pub struct Janitor {
    starter: Arc<Starter>,
    chores: Arc<Mutex<Chores>>,
}

#[derive(Default)]
struct Chores {
    queue: VecDeque<Box<dyn FnOnce() + Send>>,
    running: bool,
}

impl Janitor {
    pub fn new(starter: Arc<Starter>) -> Self {
        Self { starter, chores: Arc::default() }
    }

    /// Runs a call that may wait for the whole GPU: at once for a caller, later for background code.
    pub fn dispose(&self, free: impl FnOnce() + Send + 'static) {
        if !background::is_active() {
            return free();
        }
        let mut chores = self.chores.lock();
        chores.queue.push_back(Box::new(free));
        if !chores.running {
            let (shared, presence) = (self.chores.clone(), Presence::default());
            let thread = thread::Builder::new().name("kvlift-janitor".into());
            // If no thread can start, the chore stays queued for the next attempt.
            let spawn = || thread.spawn(move || do_chores(&shared, presence));
            chores.running = self.starter.start(spawn).is_ok();
        }
    }
}

fn do_chores(chores: &Mutex<Chores>, _presence: Presence) {
    loop {
        let mut chores = chores.lock();
        let Some(chore) = chores.queue.pop_front() else {
            chores.running = false;
            return;
        };
        drop(chores);
        let _ = catch_panic(|| {
            chore();
            Ok(())
        });
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use std::sync::mpsc;

    fn disposing_thread() -> thread::ThreadId {
        let janitor = Janitor::new(Arc::new(Starter::new().unwrap()));
        let (sender, receiver) = mpsc::channel();
        janitor.dispose(move || sender.send(thread::current().id()).unwrap());
        receiver.recv().unwrap()
    }

    #[test]
    fn only_callers_free_on_their_own_thread() {
        assert_ne!(background::scope(disposing_thread), thread::current().id());
        assert_eq!(disposing_thread(), thread::current().id());
    }
}
