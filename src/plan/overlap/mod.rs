//! Finds a byte that some copies write twice, or both read and write.

mod cells;
mod clash;
mod runs;
mod search;

pub use clash::{BlockRef, Clash};
pub use search::find_clash;
