//! An operation in progress: how it ends, which blocks are bad, and who is told.

mod admission;
mod block_results;
mod callbacks;
mod counters;
mod handle;
mod outcome;
mod pending_write;
mod state;

pub use admission::{Admission, Admissions, MAX_IN_FLIGHT};
pub use block_results::{BlockResults, DigestReader, Verification};
pub use callbacks::Callbacks;
pub use counters::Counters;
pub use handle::RequestHandle;
#[cfg(all(test, shuttle))]
pub use outcome::BlockReport;
pub use outcome::Outcome;
pub use pending_write::{PendingWrite, WriteWatch};
pub use state::{Finalizer, Holds, Request};
