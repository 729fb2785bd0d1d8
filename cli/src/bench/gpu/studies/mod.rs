//! What a server cares about on the GPU, besides each route's rate.

mod bandwidth;
mod calls;
mod digests;
mod gemm;
mod inputs;
mod pinning;
mod run;
mod table;

pub use inputs::StudyInputs;
pub use run::run_study;
pub use table::{Table, check_none_failed};
