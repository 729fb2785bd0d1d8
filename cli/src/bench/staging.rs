//! Shows that staging is bounded: the peak for one request, and for one ten times larger.

use super::Route;
use super::file_report::{Peak, StagingRow};
use super::images::{POISON, compare};
use super::store::{Site, Store};
use crate::api::{Context, Layout};
use anyhow::Result;
use kvlift::ffi::*;

const BLOCK_BYTES: u64 = 2 << 20;
/// The source of both requests. It is as large as a lane, so the smaller one has use for every slot.
const SOURCE_BLOCKS: u32 = 32;
const GROWTH: u32 = 10;

/// The source and the destination of a request that copies the source `times` times. The
/// destination has one more block, which must not change.
fn pool_blocks(times: u32) -> [u32; 2] {
    [SOURCE_BLOCKS, times * SOURCE_BLOCKS + 1]
}

/// The largest source and destination.
pub fn store_bytes() -> [u64; 2] {
    pool_blocks(GROWTH).map(|blocks| u64::from(blocks) * BLOCK_BYTES)
}

pub fn measure(route: Route, site: Site, device: u32) -> Result<StagingRow> {
    // Staging is kept until its context goes, so each request gets a new one.
    let peak = |times| peak(route, Site { context: &Context::new(device)?, ..site }, times);
    Ok(StagingRow { route, small: peak(1)?, large: peak(GROWTH)? })
}

fn peak(route: Route, site: Site, times: u32) -> Result<Peak> {
    let (blocks, block) = (pool_blocks(times), BLOCK_BYTES as usize);
    let sizes = blocks.map(|blocks| u64::from(blocks) * BLOCK_BYTES);
    let [src, dst] = [0, 1].map(|end| Store::new(site, route.storages()[end], sizes[end]));
    let stores = [src?, dst?];
    let (mut source, poison) = (vec![0; sizes[0] as usize], vec![POISON; block]);
    fastrand::Rng::new().fill(&mut source);
    stores[0].write(0, &source)?;
    stores[1].write(sizes[1] - BLOCK_BYTES, &poison)?;

    let [src, dst] = [0, 1].map(|end| {
        let layout = Layout::new(&kvlift_layout_config {
            kind: KVLIFT_LAYOUT_FULLY_CONTIGUOUS,
            num_blocks: blocks[end],
            num_layers: 1,
            outer_dim: 1,
            page_size: 1,
            inner_dim: BLOCK_BYTES as u32,
            dtype_width_bytes: 1,
            ..Default::default()
        })?;
        // SAFETY: the stores outlive the pools.
        unsafe { stores[end].pool(&layout, 1, sizes[end]) }
    });
    let to: Vec<u32> = (0..times * SOURCE_BLOCKS).collect();
    let from: Vec<u32> = to.iter().rev().map(|id| id % SOURCE_BLOCKS).collect();
    src?.blocks(&from).copy_to(dst?.blocks(&to), &Default::default())?;
    let host_staging_bytes = site.context.info()?.host_staging_bytes;

    let mut found = vec![0; block];
    let expected = from.iter().map(|id| &source[*id as usize * block..][..block]);
    for (expected, start) in expected.chain([&poison[..]]).zip((0..).step_by(block)) {
        stores[1].read(start, &mut found)?;
        compare(("kvlift", route), start, &found, expected)?;
    }
    Ok(Peak { request_bytes: to.len() as u64 * BLOCK_BYTES, host_staging_bytes })
}
