//! Locks, atomics, threads and the clock, for the code that `crate::model` checks.
//!
//! They are the usual ones, except under `cfg(shuttle)`. There they are the model checker's, which
//! then decides which thread runs next.

#[cfg(shuttle)]
mod checked;

#[cfg(shuttle)]
pub use checked::*;
#[cfg(not(shuttle))]
pub use {
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::sync::{OnceLock, atomic, mpsc},
    std::thread,
    std::time::Instant,
};
