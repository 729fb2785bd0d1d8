//! A pool's file: opening it, choosing how it is accessed, and noticing that it was truncated.

mod access;
mod create;
mod losses;
mod open;
mod section;
mod stamp;
mod stamp_check;
mod stamp_io;
mod trust;

pub use access::choose_access;
pub use create::OpenMode;
pub use losses::FileState;
pub use open::open_pool;
pub use section::{PoolFile, Section};
pub use stamp_check::StampCheck;
