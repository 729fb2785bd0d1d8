//! Digests with no transfer: on the GPU where its kernel serves, else by a pipeline with no destination.

use super::gpu::Gpu;
use super::ledger::{Ledger, OnGpu, Verification};
use super::operation::hold;
use super::pipeline::{Pipeline, Place, Recipe};
use super::plan::{Plan, Source};
use super::request::{Holds, Request};
use super::route::Link;
use super::timeline::{Kind, Queue, WaitsFor};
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
    if matches!(src, Place::Device)
        && let gpu = resources.gpu()?
        && let Some(on_gpu) = OnGpu::prepare(gpu, ends)?
    {
        let kind = Kind {
            link: Link::DeviceToDevice,
            priority: options.priority,
            waits_for: WaitsFor::Nothing,
        };
        let queue = gpu.timeline.queue_for(options.order, kind, &mut holds)?;
        // SAFETY: the blocks are a device pool's, and the holds keep it and the resources.
        return unsafe {
            finish_on_gpu(
                gpu,
                (queue, Ok(()), holds),
                on_gpu,
                blocks.selection.ids.len(),
                verification,
            )
        };
    }
    let recipe = Recipe {
        staged: !matches!(src, Place::Host),
        src,
        source: Source::Memory,
        dst: None,
        hashed: true,
    };
    let bytes = Plan::new(blocks.placed(), blocks.placed(), None).bytes();
    let pipeline = Pipeline {
        resources,
        ends,
        pattern: None,
        recipe,
        bytes,
        options,
        verification,
        on_gpu: None,
        blocking,
    };
    // SAFETY: the blocks are only read, and the caller keeps writers away.
    unsafe { pipeline.submit(holds) }
}

/// Hashes after what has been queued, and closes the queue with a request that the digests decide.
///
/// # Safety
/// The holds keep the hashed pool and the GPU's resources.
pub(super) unsafe fn finish_on_gpu(
    gpu: &Gpu,
    (queue, queued, mut holds): (Queue, Result<()>, Holds),
    on_gpu: OnGpu,
    blocks: usize,
    verification: Verification,
) -> Result<Arc<Request>> {
    holds.push(Box::new(on_gpu.hashing.clone()));
    // SAFETY: `close_with` keeps the holds until the stream has run this.
    let queued = queued.and_then(|()| unsafe { gpu.hasher.enqueue(&queue, &on_gpu.hashing) });
    queue.close_with(
        queued,
        holds,
        Some(Ledger::new(blocks, verification, Some(on_gpu)).into_verdict()),
    )
}
