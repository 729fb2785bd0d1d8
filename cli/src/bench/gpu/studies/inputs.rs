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

    pub fn job(&self, model: Model, conversion: Conversion) -> Result<Job> {
        Job::of_model(self.arguments.size, model, conversion, self.arguments.consecutive_cache)
    }
}
