//! shuttle's types, behind the interfaces of `std` and `parking_lot`.
#![allow(dead_code, reason = "some parts are for the checks alone")]

mod locks;
mod sync;
pub mod thread;
pub mod time;

pub use locks::{Condvar, Mutex, MutexGuard};
pub use shuttle::sync::mpsc;
pub use sync::{OnceLock, atomic};
pub use time::Instant;
