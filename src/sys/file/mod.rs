//! A pool's file: opening it, locking it, and noticing that it was truncated.

mod canary;
mod create;
mod handle;
pub mod locks;
mod losses;
mod section;
mod stamped;
mod trust;

pub use create::{OpenMode, Openers};
pub use handle::{Alignment, Direction, File};
pub use locks::Lock;
pub use losses::Sight;
pub use section::{Gaps, Section};
pub use stamped::{STAMP_BYTES, STAMP_MAGIC, StampBytes, Stamped};
