//! What every study works with.

use crate::api::Context;
use crate::baseline::Driver;
use crate::bench::arguments::Arguments;
use crate::bench::gpu::compare::MemoryBench;
use crate::bench::gpu::shared::SharedBuffers;
use crate::bench::job::{Conversion, Job};
use crate::bench::route::Route;
use crate::machine::Machine;
use crate::model::{MODELS, Model};
use anyhow::Result;

/// Both directions of the link between the GPU and the host.
pub const LINK_ROUTES: [Route; 2] = [Route::DeviceToPinned, Route::PinnedToDevice];
/// For the studies that need only one model. Its blocks have 2 MiB.
pub const MODEL: Model = MODELS[0];
/// The studies of a server's copies move at least this much: one chunk of 256 of `MODEL`'s tokens.
pub const SMALLEST_SERVING_JOB: u64 = 32 << 20;

/// For those studies: a model with 8 heads, and one rank's share of a larger one, which has 1.
pub fn serving_models() -> Result<[Model; 2]> {
    Ok([MODEL, MODELS[1].on_rank(8)?])
}

/// As many of the model's blocks as fit in `bytes`, with random ids on both sides.
pub fn serving_job(bytes: u64, model: Model) -> Result<Job> {
    Job::of_model(bytes, model, Conversion::None, false)
}

/// Every known model. Llama 70B is split over eight GPUs, as it is served.
pub fn served_models() -> Result<Vec<Model>> {
    let ranks = |model: &Model| if model.name.ends_with("70b") { 8 } else { 1 };
    MODELS.iter().map(|model| model.on_rank(ranks(model))).collect()
}

pub struct StudyInputs<'a> {
    pub machine: &'a Machine,
    pub context: &'a Context,
    pub driver: &'a Driver,
    pub buffers: &'a SharedBuffers<'a>,
    pub arguments: &'a Arguments,
}

impl<'a> StudyInputs<'a> {
    pub fn bench(&self, route: Route) -> Result<MemoryBench<'a>> {
        MemoryBench::new(route, self.buffers, self.arguments, self.arguments.size)
    }

    /// What the studies of a server's copies take for `--size`.
    pub fn serving_bytes(&self) -> u64 {
        self.arguments.size.max(SMALLEST_SERVING_JOB)
    }

    pub fn serving_bench(&self, route: Route) -> Result<MemoryBench<'a>> {
        MemoryBench::new(route, self.buffers, self.arguments, self.serving_bytes())
    }

    pub fn job(&self, model: Model, conversion: Conversion) -> Result<Job> {
        Job::of_model(self.arguments.size, model, conversion, self.arguments.consecutive_cache)
    }
}
