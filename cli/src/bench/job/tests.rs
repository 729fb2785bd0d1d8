//! The plain model of each kind of job agrees with kvlift, in host memory.

use super::*;
use crate::api::{Blocks, Context};
use crate::bench::buffer::Environment;
use crate::bench::reference::Reference;
use crate::bench::route::Route;
use crate::ends::Ends;
use crate::error::WrongBytes;
use crate::model::Model;
use anyhow::Result;
use kvlift::ffi::kvlift_range;
use kvlift_cli::shape::Shape;

const OFFLOAD: Ends<PoolKind> = Ends { src: PoolKind::Runtime, dst: PoolKind::Cache };
const LOAD: Ends<PoolKind> = Ends { src: PoolKind::Cache, dst: PoolKind::Runtime };

/// 50 blocks, which are 3 chunks and a part of another.
fn small_job(heads: u32, order: CacheOrder) -> Result<Job> {
    let shape = Shape { layers: 3, roles: 2, heads, head_size: 4 };
    let model = Model { name: "small", shape };
    let job = Job::of_model(50 * 16 * shape.bytes_per_token(), model, Conversion::None, false)?;
    Ok(job.with_cache_order(order))
}

/// Checks what `copy` does with the blocks of `job` against the copies of `modelled`.
fn check(
    job: &Job,
    modelled: &Job,
    kinds: Ends<PoolKind>,
    copy: impl FnOnce(Ends<Blocks>) -> Result<()>,
) -> Result<()> {
    let context = Context::new(0)?;
    let environment = Environment { context: &context, driver: None, folder: None };
    let route = Route::SystemToSystem;
    let reference = Reference::new(environment, job.bytes().max(modelled.bytes()))?;
    let buffers = Ends::try_from_fn(|end| reference.buffer(environment, route, end))?;
    // SAFETY: the buffers were declared first, so they are dropped later.
    let pools = Ends::try_from_fn(|end| unsafe { job.pool(&context, kinds[end], &buffers[end]) })?;
    let copies = modelled.copies(kinds, buffers.as_ref().map(|buffer| buffer.base));
    assert_eq!(copies.total_bytes(), modelled.bytes());
    let blocks = Ends::from_fn(|end| pools[end].blocks(job.ids(kinds[end])));
    reference.check("kvlift", route, buffers.as_ref(), &copies, || copy(blocks))
}

fn copy_whole(blocks: Ends<Blocks>) -> Result<()> {
    blocks.src.copy_to(blocks.dst, &Default::default())
}

#[test]
fn each_order_of_the_cache_matches_its_own_model_and_no_other() -> Result<()> {
    let orders = [CacheOrder::BlockFirst, CacheOrder::LayerFirst, CacheOrder::Chunks];
    for (heads, kinds) in [(1, OFFLOAD), (1, LOAD), (8, OFFLOAD), (8, LOAD)] {
        for order in orders {
            let job = small_job(heads, order)?;
            assert_eq!(job.blocks, if order == CacheOrder::Chunks { 48 } else { 50 });
            for modelled in orders {
                match check(&job, &small_job(heads, modelled)?, kinds, copy_whole) {
                    Ok(()) => assert!(modelled == order),
                    Err(error) => assert!(modelled != order && error.is::<WrongBytes>(), "{error}"),
                }
            }
        }
    }
    Ok(())
}

#[test]
fn a_layer_first_cache_has_no_run_longer_than_a_region() -> Result<()> {
    let job = small_job(8, CacheOrder::LayerFirst)?;
    let mut starts = job.copies(OFFLOAD, Ends { src: 0, dst: 0 }).destinations;
    assert!(!starts.iter().step_by((job.layers * 2) as usize).is_sorted());
    starts.sort_unstable();
    assert!(starts.windows(2).all(|pair| pair[0] + job.region < pair[1]));
    Ok(())
}

#[test]
fn a_job_is_the_sum_of_its_layers() -> Result<()> {
    let job = small_job(8, CacheOrder::BlockFirst)?;
    check(&job, &job, LOAD, |blocks| {
        (0..job.layers as u32).try_for_each(|layer| {
            let layers = kvlift_range { start: layer, end: layer + 1 };
            copy_whole(blocks.map(|end| end.layers(&layers)))
        })
    })
}

#[test]
fn a_job_of_single_regions_is_the_sum_of_its_parts() -> Result<()> {
    let job = Job::of_regions(60 * 656 + 1, 656);
    assert_eq!((job.blocks, job.block_bytes()), (60, 656));
    check(&job, &job, LOAD, |blocks| {
        let copy_part = |first| copy_whole(blocks.map(|end| end.part(first..first + 20)));
        [0, 20, 40].into_iter().try_for_each(copy_part)
    })
}
