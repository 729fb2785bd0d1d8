//! Workloads: the block ids of each request, read from a trace or generated.

mod generate;
mod id_size;
mod read;
mod records;
#[cfg(test)]
mod tests;

pub use generate::generate;
pub use id_size::{IdSize, MOST_TOKENS};
pub use read::{Trace, parse, read};
