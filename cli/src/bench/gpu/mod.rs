//! The routes between device and host memory, with the one within host memory, and the GPU studies.

mod compare;
mod report;
mod shared;
mod studies;

pub use compare::MemoryBench;
pub use report::{MemoryRow, write_table};
pub use shared::SharedBuffers;
pub use studies::{StudyInputs, Table, check_none_failed, run_study};
