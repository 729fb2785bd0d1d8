//! Shows that staging is bounded: the peak for one request, and for one ten times larger.

use super::report::{Peak, StagingRow};
use crate::api::{Context, Layout};
use crate::bench::buffer::{Buffer, Environment};
use crate::bench::differences::POISON;
use crate::bench::reference::compare;
use crate::bench::route::Route;
use crate::ends::Ends;
use anyhow::Result;
use kvlift::ffi::*;

const BLOCK_BYTES: u64 = 2 << 20;
/// The source of both requests. It is as large as a lane of staging, so that even the smaller
/// request has use for every slot.
const SOURCE_BLOCKS: u32 = 32;
const GROWTH: u32 = 10;

/// The buffers of a request that copies the source `times` times. The destination has one more
/// block, which must not change.
fn buffer_sizes(times: u32) -> Ends<u64> {
    let blocks = Ends { src: SOURCE_BLOCKS, dst: times * SOURCE_BLOCKS + 1 };
    blocks.map(|blocks| u64::from(blocks) * BLOCK_BYTES)
}

pub fn largest_buffers() -> Ends<u64> {
    buffer_sizes(GROWTH)
}

pub fn measure(route: Route, environment: Environment, device: u32) -> Result<StagingRow> {
    let small = peak(route, environment, device, 1)?;
    let large = peak(route, environment, device, GROWTH)?;
    Ok(StagingRow { route, small, large })
}

fn peak(route: Route, environment: Environment, device: u32, times: u32) -> Result<Peak> {
    // Staging is kept until its context goes, so each request gets a new one.
    let context = &Context::new(device)?;
    let environment = Environment { context, ..environment };
    let sizes = buffer_sizes(times);
    let buffers =
        Ends::try_from_fn(|end| Buffer::new(environment, route.storages()[end], sizes[end]))?;
    let mut source = vec![0; sizes.src as usize];
    fastrand::Rng::new().fill(&mut source);
    buffers.src.write(0, &source)?;
    let poison = vec![POISON; BLOCK_BYTES as usize];
    buffers.dst.write(sizes.dst - BLOCK_BYTES, &poison)?;

    let pools = Ends::try_from_fn(|end| {
        let layout = Layout::new(&kvlift_layout_config {
            kind: KVLIFT_LAYOUT_FULLY_CONTIGUOUS,
            num_blocks: (sizes[end] / BLOCK_BYTES) as u32,
            num_layers: 1,
            outer_dim: 1,
            page_size: 1,
            inner_dim: BLOCK_BYTES as u32,
            dtype_width_bytes: 1,
            ..Default::default()
        })?;
        // SAFETY: the buffers outlive the pools.
        unsafe { buffers[end].pool(context, &layout, 1, sizes[end]) }
    })?;
    let to: Vec<u32> = (0..times * SOURCE_BLOCKS).collect();
    let from: Vec<u32> = to.iter().rev().map(|id| id % SOURCE_BLOCKS).collect();
    pools.src.blocks(&from).copy_to(pools.dst.blocks(&to), &Default::default())?;
    drop(pools);
    let host_staging_bytes = context.info()?.host_staging_bytes;

    let source_blocks: Vec<&[u8]> = source.chunks(BLOCK_BYTES as usize).collect();
    let mut expected: Vec<&[u8]> = from.iter().map(|id| source_blocks[*id as usize]).collect();
    expected.push(&poison);
    let mut found = vec![0; BLOCK_BYTES as usize];
    for (index, expected) in expected.into_iter().enumerate() {
        let start = index as u64 * BLOCK_BYTES;
        buffers.dst.read(start, &mut found)?;
        compare("kvlift", route, start, &found, expected)?;
    }
    Ok(Peak { request_bytes: to.len() as u64 * BLOCK_BYTES, host_staging_bytes })
}
