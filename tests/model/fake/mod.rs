//! Stand-ins for what the checked files import but is no part of a protocol.

pub mod absent;
pub mod cuda;
pub mod memory;
pub mod work;

pub mod error {
    pub(crate) use crate::library::error::{Error, Result, bail};

    /// Lets a failed assertion through.
    pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        work()
    }
}
