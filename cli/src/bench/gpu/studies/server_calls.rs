//! The kinds of transfer that a server makes, and a job for each.

use super::inputs::serving_job;
use crate::bench::job::{CacheOrder, Job};
use crate::bench::route::Route;
use crate::model::Model;
use anyhow::Result;
use std::fmt;

const SMALL_OFFLOAD_BYTES: [u64; 3] = [640 << 10, 2 << 20, 4 << 20];

#[derive(Clone, Copy)]
pub enum Calls {
    /// Offloads of up to this many bytes each.
    Small { bytes: u64, from_separate_layers: bool },
    /// One call for the whole job.
    Whole(Route, CacheOrder),
    /// One load with `KVLIFT_FLAG_BY_LAYER`.
    ByLayer,
}

pub fn every_kind() -> Vec<Calls> {
    let mut cases = Vec::new();
    for bytes in SMALL_OFFLOAD_BYTES {
        cases.extend(
            [false, true].map(|from_separate_layers| Calls::Small { bytes, from_separate_layers }),
        );
    }
    for route in [Route::DeviceToPinned, Route::PinnedToDevice] {
        let orders = [CacheOrder::LayerFirst, CacheOrder::BlockFirst];
        cases.extend(orders.map(|order| Calls::Whole(route, order)));
    }
    cases.push(Calls::ByLayer);
    cases
}

impl Calls {
    pub fn route(self) -> Route {
        match self {
            Self::Small { .. } => Route::DeviceToPinned,
            Self::Whole(route, _) => route,
            Self::ByLayer => Route::PinnedToDevice,
        }
    }

    /// A job of up to `job_bytes`, and how many of its blocks each call takes. None is left over.
    pub fn job(self, mut model: Model, job_bytes: u64) -> Result<(Job, u64)> {
        let whole = serving_job(job_bytes, model)?;
        let job = match self {
            Self::Small { bytes, .. } => {
                // A call that is smaller than a block takes a block of fewer layers.
                let layer_bytes = whole.block_bytes() / whole.layers;
                let layers = whole.layers.min(bytes / layer_bytes);
                model.shape.layers = layers as u32;
                let blocks = bytes / (layers * layer_bytes);
                let call_bytes = blocks * layers * layer_bytes;
                return Ok((serving_job(job_bytes - job_bytes % call_bytes, model)?, blocks));
            }
            Self::Whole(_, order) => whole.with_cache_order(order),
            Self::ByLayer => whole,
        };
        let blocks = job.blocks;
        Ok((job, blocks))
    }
}

impl fmt::Display for Calls {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if matches!(self.route(), Route::DeviceToPinned) { "offload" } else { "load" };
        let how = match self {
            Self::Small { from_separate_layers: false, .. } => "one allocation",
            Self::Small { from_separate_layers: true, .. } => "separate layers",
            Self::Whole(_, CacheOrder::LayerFirst) => "layer-first host",
            Self::Whole(..) => "whole",
            Self::ByLayer => "by layer",
        };
        write!(out, "{verb}, {how}")
    }
}

#[cfg(test)]
mod tests {
    use super::super::inputs::{SMALLEST_SERVING_JOB, serving_models};
    use super::*;

    #[test]
    fn calls_have_their_sizes_and_leave_no_block_over() -> Result<()> {
        let kibibytes = [[640, 2048, 4096], [640, 1920, 3840]];
        for job_bytes in [SMALLEST_SERVING_JOB, 100_000_001] {
            for (model, kibibytes) in serving_models()?.into_iter().zip(kibibytes) {
                let mut small = Vec::new();
                for calls in every_kind() {
                    let (job, blocks) = calls.job(model, job_bytes)?;
                    assert!(job.bytes() <= job_bytes && job.bytes() > job_bytes - (4 << 20));
                    assert!(job.blocks.is_multiple_of(blocks), "{calls}");
                    if let Calls::Small { from_separate_layers: true, .. } = calls {
                        small.push((blocks * job.block_bytes()) >> 10);
                    }
                }
                assert_eq!(small, kibibytes);
            }
        }
        Ok(())
    }
}
