//! A block's digest: plain BLAKE3 of its selected bytes in logical order, padding left out.

use crate::error::Result;
use crate::memory::Storage;
use crate::sys::cuda::Stream;
use crate::sys::workers::Workers;
use crate::transfer::plan::{self, Strided, Tiling};
use crate::transfer::{Blocks, GpuMethod, Resources};
use blake3::Hasher;
use parking_lot::Mutex;
use std::sync::Arc;

pub type Digest = [u8; 32];

/// Blocks hashed at a time, which bounds the memory that their hashers take.
const BATCH: usize = 4096;
/// BLAKE3 fills its vector lanes only from long inputs, so shorter runs are gathered first.
const GATHER_BYTES: usize = 64 << 10;
/// Small blocks are grouped into tasks of about this size.
const TASK_BYTES: u64 = 256 << 10;

/// One for each block of a batch.
type Hashers = Arc<Vec<Mutex<Hasher>>>;

/// One digest for each listed block, after the work queued on `stream` so far.
///
/// # Safety
/// Nothing writes the blocks once that work has run, until this returns.
pub unsafe fn digests(
    resources: &Resources,
    blocks: &Blocks,
    stream: Option<Stream>,
) -> Result<Vec<Digest>> {
    let _in_use = blocks.pool.begin(blocks.selection.name)?;
    stream.map_or(Ok(()), |stream| resources.timeline()?.catch_up(stream))?;
    let count = blocks.selection.ids.len();
    let mut digests = Vec::with_capacity(count);
    for first in (0..count).step_by(BATCH) {
        let batch = Blocks {
            pool: blocks.pool,
            selection: blocks.selection.narrowed(first..count.min(first + BATCH)),
        };
        let hashers: Hashers =
            Arc::new(batch.selection.ids.iter().map(|_| Mutex::default()).collect());
        // SAFETY: `_in_use` keeps the pool, and the caller keeps writers away.
        unsafe { absorb_batch(resources, &batch, &hashers) }?;
        digests.extend(hashers.iter().map(|hasher| *hasher.lock().finalize().as_bytes()));
    }
    Ok(digests)
}

/// # Safety
/// The blocks stay valid and unchanged during this call.
unsafe fn absorb_batch(resources: &Resources, blocks: &Blocks, hashers: &Hashers) -> Result<()> {
    let (workers, footprint) = (resources.workers()?, plan::footprint(blocks.placed()));
    if blocks.pool.storage != Storage::Device {
        // SAFETY: a footprint lies within its blocks, which are host memory.
        return footprint
            .into_iter()
            .try_for_each(|(first, copy)| unsafe { absorb(workers, hashers, first, copy) });
    }
    let bounce = resources.bounce(blocks.pool, GpuMethod::Automatic)?;
    let tiles = footprint.iter().flat_map(|(first, copy)| {
        let tiling = Tiling::new(copy, bounce.limits());
        (0..tiling.count())
            .map(move |index| (first + tiling.first_block(index), tiling.tile(copy, index)))
    });
    // SAFETY: a tile lies within the blocks and fits a slot, which is left alone while it is read.
    unsafe {
        bounce.download(
            tiles,
            |(first, tile), slot| (tile.gathered_at(slot), (first, tile.once_gathered_at(slot))),
            |(first, gathered)| absorb(workers, hashers, first, gathered),
        )
    }
}

/// Feeds the source of each block of `copy` to its hasher, starting with `hashers[first]`.
///
/// # Safety
/// The source is host memory that stays valid and unchanged during this call.
unsafe fn absorb(workers: &Workers, hashers: &Hashers, first: usize, copy: Strided) -> Result<()> {
    let (hashers, per_task) = (hashers.clone(), (TASK_BYTES / copy.block_bytes()).max(1) as usize);
    workers.run(copy.blocks().div_ceil(per_task), move |task| {
        let mut gathered = Vec::new();
        for block in (task * per_task..copy.blocks()).take(per_task) {
            let mut hasher = hashers[first + block].lock();
            copy.for_each_run_of(block, |address, _, size| {
                // SAFETY: the caller vouches for the range, and `run` returns after the last task.
                let run =
                    unsafe { std::slice::from_raw_parts(address as *const u8, size as usize) };
                feed(&mut hasher, &mut gathered, run);
            });
            hasher.update(&gathered);
            gathered.clear();
        }
    })
}

/// Passes bytes on in whole multiples of `GATHER_BYTES`, and leaves the rest in `gathered`.
fn feed(hasher: &mut Hasher, gathered: &mut Vec<u8>, mut run: &[u8]) {
    if !gathered.is_empty() {
        let (top_up, rest) = run.split_at(run.len().min(GATHER_BYTES - gathered.len()));
        gathered.extend_from_slice(top_up);
        if gathered.len() < GATHER_BYTES {
            return;
        }
        hasher.update(gathered);
        gathered.clear();
        run = rest;
    }
    let (whole, rest) = run.split_at(run.len() / GATHER_BYTES * GATHER_BYTES);
    hasher.update(whole);
    gathered.extend_from_slice(rest);
}
