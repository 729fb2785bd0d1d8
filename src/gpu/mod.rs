//! The executor for device and pinned memory. Every CUDA call is made at submit.

mod argument;
mod by_layer;
mod copier;
mod copy_engine;
mod divisor;
mod executor;
mod hash;
mod hop;
mod id_lists;
mod job;
mod kernels;
mod operation;
mod packed;
mod packed_launch;
mod prepared;
mod series;
mod spans;
mod spread;
mod staged;
mod stretches;
mod unfit;
mod verified;

pub use executor::Gpu;
pub use hash::Hashing;
pub use hop::GpuHop;
pub use id_lists::{BadIdFlag, GivenIds, Ids};
pub use job::{GpuJob, HashedJob};
pub use operation::GpuOperation;
pub use packed::PackedCopy;
pub use prepared::KernelLaunch;
pub use unfit::UnfitFlags;
