//! Digests with no transfer: on the GPU where its kernel serves, else by a pipeline with no destination.

use super::ledger::{GpuDigests, Verification};
use super::operation::hold;
use super::pipeline::{Pipeline, Place, Recipe};
use super::plan::{End, Plan, Source};
use super::request::Request;
use super::route::{FileEngine, Link};
use super::survey::Survey;
use super::timeline::{Kind, WaitsFor};
use super::{Blocks, Options, Resources, validate};
use crate::error::Result;
use std::sync::Arc;

/// `blocking` says that the caller will wait for the end. On an error nothing is running.
///
/// # Safety
/// Until the request ends, nothing that is not ordered with it writes the blocks.
pub unsafe fn checksum(
    resources: &Arc<Resources>,
    blocks: &Blocks,
    options: Options,
    verification: Verification,
    blocking: bool,
) -> Result<Arc<Request>> {
    validate::checksum(blocks)?;
    let (ends, src) = ([blocks, blocks], Place::of(blocks.pool));
    let mut holds = hold(resources, ends)?;
    if let Some(digests) = GpuDigests::choose(ends, End::Src, None) {
        let gpu = resources.gpu()?;
        let on_gpu = digests.prepare(gpu)?;
        let kind = Kind {
            link: Link::DeviceToDevice,
            priority: options.priority,
            waits_for: WaitsFor::Nothing,
        };
        let queue = gpu.timeline.queue_for(options.order, kind, &mut holds)?;
        // SAFETY: the blocks are a device pool's, and `close` keeps it, the resources and the hashing.
        let queued = unsafe { gpu.hasher.enqueue(&queue, &on_gpu.hashing, 0..usize::MAX) };
        return on_gpu.close((queue, queued, holds), blocks.selection.ids.len(), verification);
    }
    let recipe = Recipe {
        staged: !matches!(src, Place::Host),
        src,
        source: Source::Memory,
        dst: None,
        hashed: true,
    };
    let plan = Plan::new(blocks.placed(), blocks.placed(), None);
    let survey = || Survey::take(resources, [blocks.pool, blocks.pool], options, false);
    let survey = blocks.pool.file.is_some().then(survey).transpose()?;
    let pipeline = Pipeline {
        resources,
        ends,
        pattern: None,
        recipe,
        bytes: plan.bytes(),
        options,
        verification,
        on_gpu: None,
        blocking,
        reported: None,
        file_engine: survey
            .and_then(|survey| FileEngine::choose(&plan, survey.tiers, survey.abilities)),
    };
    // SAFETY: the blocks are only read, and the caller keeps writers away.
    unsafe { pipeline.submit(holds) }
}
