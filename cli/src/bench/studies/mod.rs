//! What a server cares about on the GPU, besides each route's rate.

mod bandwidth;
mod calls;
mod digests;
mod gemm;
mod pinning;
mod table;

pub use table::Table;

use super::images::Images;
use super::job::{Conversion, Job};
use super::rig::Rig;
use super::store::Site;
use super::{Arguments, Route};
use crate::baseline::Driver;
use crate::machine::Machine;
use crate::model::{MODELS, Model};
use anyhow::Result;
use serde::Serialize;
use table::Row;

/// The routes across the link.
const LINK: [Route; 2] = [Route::DeviceToPinned, Route::PinnedToDevice];
/// Where one model will do. Its blocks have 2 MiB.
const MODEL: Model = MODELS[0];

/// The largest is split over eight GPUs, as it is served.
fn models() -> Result<Vec<Model>> {
    MODELS
        .iter()
        .map(|model| model.on_rank(if model.name.ends_with("70b") { 8 } else { 1 }))
        .collect()
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Study {
    /// Real models' blocks across the link
    Models,
    /// NHD to HND, and head ranges
    Conversion,
    /// Both directions at once
    Duplex,
    /// Percentiles of time in submit, and to completion
    Latency,
    /// One block a call, back to back
    Calls,
    /// Transfers with digests
    Verified,
    /// Digests of device blocks
    Checksum,
    /// The slowdown of matrix products meanwhile; needs cuBLAS
    Gemm,
    /// Allocating a pinned pool of 16 times --size
    Pinning,
}

pub struct Lab<'a> {
    pub machine: &'a Machine,
    pub site: Site<'a>,
    pub driver: &'a Driver,
    pub images: &'a Images,
    pub arguments: &'a Arguments,
}

impl<'a> Lab<'a> {
    fn rig(&self, route: Route) -> Result<Rig<'a>> {
        Rig::new(route, self.site, self.images, self.arguments)
    }

    fn job(&self, model: Model, conversion: Conversion) -> Result<Job> {
        Job::of_model(self.arguments.size, model, conversion, self.arguments.consecutive_cache)
    }
}

impl Study {
    pub fn run(self, lab: &Lab) -> Result<Table> {
        type Rows = fn(&Lab) -> Result<Vec<Row>>;
        let (about, rows): (_, Rows) = match self {
            Self::Models => ("Blocks of 16 tokens, in GB/s", bandwidth::models),
            Self::Conversion => ("Conversion in flight, in GB/s", bandwidth::conversion),
            Self::Duplex => ("Both directions at once, in GB/s summed", bandwidth::duplex),
            Self::Latency => ("One call, in microseconds", calls::latency),
            Self::Calls => ("One block of 2 MiB a call, in GB/s", calls::back_to_back),
            Self::Verified => ("Transfers with digests, in GB/s", digests::verified),
            Self::Checksum => ("Digests of device blocks, in GB/s", digests::checksum),
            Self::Gemm => ("Matrix products beside transfers", gemm::slowdown),
            Self::Pinning => ("Allocating pinned memory, in seconds", pinning::allocation),
        };
        Ok(Table { study: self, about, rows: rows(lab)? })
    }
}
