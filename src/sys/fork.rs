//! Notices a fork. The child has none of our threads, but it has the locks that they held and shares
//! their rings, sockets and GPU state. So if any could have existed, the child touches nothing of ours.

use crate::error::{Result, bail};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// How many `ForkGuard`s exist.
static GUARDS: AtomicUsize = AtomicUsize::new(0);
/// This process was forked while one did.
static IS_UNUSABLE_CHILD: AtomicBool = AtomicBool::new(false);

/// While one of these exists, a child cannot use kvlift.
pub struct ForkGuard(());

impl Default for ForkGuard {
    fn default() -> Self {
        extern "C" fn in_child() {
            if GUARDS.load(Ordering::SeqCst) > 0 {
                IS_UNUSABLE_CHILD.store(true, Ordering::Relaxed);
            }
        }
        static REGISTERED: Once = Once::new();
        GUARDS.fetch_add(1, Ordering::SeqCst);
        // SAFETY: the handler only uses atomics, and this library is never unloaded.
        REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(())
    }
}

impl Drop for ForkGuard {
    fn drop(&mut self) {
        GUARDS.fetch_sub(1, Ordering::SeqCst);
    }
}

pub fn check() -> Result<()> {
    if IS_UNUSABLE_CHILD.load(Ordering::Relaxed) {
        bail!(
            Unsupported,
            "this process is a fork of one that had a kvlift context: fork before making one, or exec"
        );
    }
    Ok(())
}
