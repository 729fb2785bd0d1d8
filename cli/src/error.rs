//! The one error that has an exit status of its own.

/// Bytes did not arrive as they were sent.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct WrongBytes(pub String);
