//! Validates a transfer, fill or checksum, has `plan` choose its route, and starts that.

mod engine;
mod launch;
mod operation;
mod options;
mod probe;
mod validate;

pub use engine::{Engine, Settings};
pub use operation::Operation;
pub use options::Options;
