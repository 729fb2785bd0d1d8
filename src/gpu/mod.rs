//! The executor for device and pinned memory. Every CUDA call is made at submit.

mod copy_engine;
mod divisor;
mod executor;
mod hash;
mod hop;
mod job;
mod launch;
mod operation;
mod staged;
mod verified;

pub use executor::Gpu;
pub use hash::Hashing;
pub use hop::GpuHop;
pub use job::GpuJob;
pub use operation::GpuOperation;
