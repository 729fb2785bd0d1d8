//! Keeps the host's signals away from our threads.
//!
//! The kernel gives a process's signal to any thread that has not blocked it. A thread inherits its
//! mask, so one that is started with the signals blocked can never take one, even at its very start.

use std::mem::MaybeUninit;
use std::ptr;

/// These come from the thread's own instruction. Blocked, they would kill the process without
/// running the host's handler.
const FAULTS: [libc::c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS];

/// Runs `work` with every signal blocked but the faults, and then restores the calling thread's mask.
pub fn blocked<T>(work: impl FnOnce() -> T) -> T {
    struct Restore(libc::sigset_t);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the set is the one that `pthread_sigmask` gave.
            unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, ptr::null_mut()) };
        }
    }
    let mut wanted = MaybeUninit::zeroed();
    let mut before = MaybeUninit::zeroed();
    // SAFETY: both sets are locals, and zeros are a valid set. No call can fail with these arguments.
    let _restore = unsafe {
        libc::sigfillset(wanted.as_mut_ptr());
        for fault in FAULTS {
            libc::sigdelset(wanted.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, wanted.as_ptr(), before.as_mut_ptr());
        Restore(before.assume_init())
    };
    work()
}
