//! The library's own threads. They take no signal, and leave the freeing of CUDA resources to
//! `DeferredFree`.

use super::signals;
use crate::error::{Error, Result, catch_panic};
use crate::primitives::thread::{self, JoinHandle};
use std::cell::Cell;

#[cfg(not(shuttle))]
thread_local!(static IN_BACKGROUND: Cell<bool> = const { Cell::new(false) });
// The checker's threads all run on one of the system's, so they need locals of their own.
#[cfg(shuttle)]
shuttle::thread_local!(static IN_BACKGROUND: Cell<bool> = Cell::new(false));

pub fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    signals::blocked(|| thread::Builder::new().name(name.to_owned()).spawn(|| scope(body)))
        .map_err(|error| Error::System(format!("could not start thread {name}: {error}")))
}

/// Runs `work` on a thread that then ends. Closing an io_uring interrupts the system call of every
/// thread that has made or used it, so the caller's threads must do neither.
pub fn on_temporary_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    thread::scope(|scope| {
        let started =
            signals::blocked(|| thread::Builder::new().spawn_scoped(scope, || catch_panic(work)));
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

/// Whether the calling thread is one of ours, or is inside `scope`.
pub fn is_active() -> bool {
    IN_BACKGROUND.with(Cell::get)
}

/// Runs `work` as background code on the calling thread: no free inside it blocks.
pub fn scope<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            IN_BACKGROUND.with(|flag| flag.set(self.0));
        }
    }
    let _restore = Restore(IN_BACKGROUND.with(|flag| flag.replace(true)));
    work()
}
