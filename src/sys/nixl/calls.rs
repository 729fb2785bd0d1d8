//! Keeps track of our calls into NIXL, so that none runs while the process's exit tears NIXL down.

use crate::error::{Result, bail};
use crate::sys::fork;
use parking_lot::{RwLock, RwLockReadGuard};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// Each call holds this for reading. The exit handler takes it for writing, to wait for them.
static CALLS: RwLock<()> = RwLock::new(());
static EXITING: AtomicBool = AtomicBool::new(false);

thread_local! {
    static CALLING: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Call {
    _guard: RwLockReadGuard<'static, ()>,
    was_calling: bool,
}

impl Drop for Call {
    fn drop(&mut self) {
        CALLING.set(self.was_calling);
    }
}

/// Held around every call. Our threads go on running during `exit`, which destroys NIXL's statics.
pub(super) fn enter() -> Result<Call> {
    match CALLS.try_read() {
        Some(guard) if !EXITING.load(Ordering::SeqCst) => {
            Ok(Call { _guard: guard, was_calling: CALLING.replace(true) })
        }
        _ => bail!(NixlUnavailable, "the process is exiting"),
    }
}

/// Whether NIXL runs on this thread for us, and not for the host.
pub(super) fn is_calling() -> bool {
    CALLING.get()
}

/// Whether the process is exiting, so that NIXL is no longer called. Work with peers then never ends.
pub fn has_stopped() -> bool {
    EXITING.load(Ordering::SeqCst)
}

/// Handlers run newest first, so this is called after each step that makes NIXL add its own.
pub(super) fn stop_calls_at_exit() {
    extern "C" fn stop() {
        if !EXITING.swap(true, Ordering::SeqCst) && fork::check().is_ok() {
            drop(CALLS.try_write_for(Duration::from_secs(2)));
        }
    }
    // SAFETY: this library is never unloaded.
    unsafe { libc::atexit(stop) };
}
