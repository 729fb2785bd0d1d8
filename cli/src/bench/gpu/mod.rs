//! The routes between device and host memory, with the one within host memory, and the GPU studies.

mod compare;
mod report;
mod studies;

pub use compare::MemoryBench;
pub use report::{MemoryRow, write_table};
pub use studies::{StudyInputs, Table, run_study};
