//! The library's own threads, and the rule that they never free CUDA resources.
//!
//! Freeing device or pinned memory waits for every stream, including one that is held until a
//! kvlift thread finishes a copy. If that thread did the freeing it would wait for itself. So a
//! free that falls to background code is passed to a janitor thread, which nothing waits for.

use super::fork::Presence;
use crate::error::{Error, Result, catch_panic};
use parking_lot::Mutex;
use std::cell::Cell;
use std::collections::VecDeque;
use std::thread::{self, JoinHandle};

thread_local! {
    static IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new()
        .name(name.to_owned())
        .spawn(|| scope(body))
        .map_err(|error| Error::System(format!("could not start thread {name}: {error}")))
}

/// Runs `work` on a thread that then ends. Closing an io_uring interrupts the system call of every
/// thread that has made or used it, so the caller's threads must do neither.
pub fn aside<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let started = thread::Builder::new().spawn_scoped(scope, || catch_panic(work));
        let thread =
            started.map_err(|error| Error::System(format!("could not start a thread: {error}")))?;
        thread.join().expect("the thread catches its panics")
    })
}

/// Waits for a thread to end, unless it is the calling one.
pub fn join(handle: JoinHandle<()>) {
    if handle.thread().id() != thread::current().id() {
        // Thread bodies catch their own panics, so there is no result to pass on.
        let _ = handle.join();
    }
}

pub fn is_active() -> bool {
    IN_BACKGROUND.get()
}

/// Runs `work` as background code on the calling thread: no free inside it blocks.
pub fn scope<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_BACKGROUND.set(self.0);
        }
    }
    let _restore = Restore(IN_BACKGROUND.replace(true));
    work()
}

struct Chores {
    queue: VecDeque<Box<dyn FnOnce() + Send>>,
    janitor_running: bool,
}

static CHORES: Mutex<Chores> =
    Mutex::new(Chores { queue: VecDeque::new(), janitor_running: false });

/// Runs a call that may wait for the whole GPU: at once for a caller, later for background code.
pub fn dispose(free: impl FnOnce() + Send + 'static) {
    if !is_active() {
        return free();
    }
    let mut chores = CHORES.lock();
    chores.queue.push_back(Box::new(free));
    if !chores.janitor_running {
        // If no thread can start, the chore stays queued for the next attempt.
        let presence = Presence::default();
        let janitor =
            thread::Builder::new().name("kvlift-janitor".into()).spawn(|| do_chores(presence));
        chores.janitor_running = janitor.is_ok();
    }
}

fn do_chores(_presence: Presence) {
    loop {
        let mut chores = CHORES.lock();
        let Some(chore) = chores.queue.pop_front() else {
            chores.janitor_running = false;
            return;
        };
        drop(chores);
        let _ = catch_panic(|| {
            chore();
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;

    fn disposing_thread() -> thread::ThreadId {
        let (sender, receiver) = mpsc::channel();
        dispose(move || sender.send(thread::current().id()).unwrap());
        receiver.recv().unwrap()
    }

    #[test]
    fn only_callers_free_on_their_own_thread() {
        assert_ne!(scope(disposing_thread), thread::current().id());
        assert_eq!(disposing_thread(), thread::current().id());
    }
}
