//! What a server cares about on the GPU, besides each route's rate.

mod bandwidth;
mod call_times;
mod calls;
mod chunks;
mod device_ids;
mod digests;
mod gemm;
mod inputs;
mod layer_wise;
mod one_layer;
mod pinning;
mod products;
mod run;
mod separate_layers;
mod server_calls;
mod slowdown;
mod spans;
mod table;
mod tokens;
mod within_gpu;

pub use inputs::StudyInputs;
pub use run::run_study;
pub use table::{Table, check_none_failed};
