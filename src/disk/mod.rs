//! The executor for files. None of it calls CUDA, so streams may wait for it.

mod batch;
mod blocking;
mod executor;
mod failed_ranges;
mod hop;
mod limits;
mod load;
mod positional;
mod posix;
mod ring;
mod spans;

pub use executor::{Disk, IoEngine};
pub use hop::FileHop;
pub use posix::Posix;
