//! The library's errors. Each variant is one `KVLIFT_ERR_*` status.

use std::panic::{AssertUnwindSafe, catch_unwind};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    InvalidArgument(String),
    #[error("{0}")]
    OutOfRange(String),
    #[error("{0}")]
    ShapeMismatch(String),
    #[error("{0}")]
    Overlap(String),
    #[error("{0}")]
    BadFormat(String),
    #[error("{0}")]
    Unsupported(String),
    #[error("CUDA is unavailable: {0}")]
    CudaUnavailable(String),
    #[error("{0}")]
    Cuda(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error("{0}")]
    Timeout(String),
    #[error("{0}")]
    System(String),
    #[error("{0}")]
    Io(String),
    #[error("{0}")]
    DigestMismatch(String),
    #[error("the request was cancelled before all of it had started")]
    Cancelled,
    #[error("{0}")]
    Busy(String),
    #[error("NIXL is unavailable: {0}")]
    NixlUnavailable(String),
    #[error("{0}")]
    Nixl(String),
    #[error("{0}")]
    Peer(String),
    #[error("a bug in kvlift: {0}")]
    Internal(String),
}

/// Returns an error of the named variant, with a formatted message.
macro_rules! bail {
    ($variant:ident, $($message:tt)+) => {
        return Err($crate::error::Error::$variant(format!($($message)+)))
    };
}
pub(crate) use bail;

/// Runs `work`, turning a panic into an error that keeps its text.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied());
        Err(Error::Internal(text.unwrap_or("a panic with no message").to_owned()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_keeps_its_text() {
        let plain: Result<()> = catch_panic(|| panic!("plain"));
        let formatted: Result<()> = catch_panic(|| panic!("block {}", std::hint::black_box(7)));
        assert_eq!(plain, Err(Error::Internal("plain".into())));
        assert_eq!(formatted, Err(Error::Internal("block 7".into())));
    }
}
