//! The pools behind the cache: carries out its steps, and checks what comes back.
//!
//! Transfers to and from disk are verified by kvlift, and a bad block is dealt with as a runtime
//! would. Every block that is loaded is then hashed again where it landed, by a separate call.

use super::cache::{DISK, Moves, SECONDARY, Step};
use super::disk::Disk;
use super::prefill::Prefill;
use super::report::{Check, Tally, Traffic};
use super::scale::Scale;
use crate::api::{Blocks, Context, Pool};
use crate::model::{Geometry, Placement};
use anyhow::{Result, ensure};
use kvlift::ffi::*;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

pub struct Tiers {
    /// One buffer a layer, as vLLM keeps its cache.
    primary: Pool,
    secondary: Pool,
    disk: Option<Disk>,
    prefill: Prefill,
    /// Of each cached block, taken when it was computed.
    digests: HashMap<u64, kvlift_digest>,
    corrupt_every: Option<u64>,
    /// Blocks that have reached each lower tier intact.
    stored: [u64; 2],
    pub tally: Tally,
}

/// Lends `change` one block of a contiguous host pool that has no transfer in flight.
pub fn with_host_block(pool: &Pool, id: u32, change: impl FnOnce(&mut [u8])) -> Result<()> {
    let view = pool.block(id)?;
    // SAFETY: callers pass host pools only, and every transfer has ended when its call returns.
    change(unsafe { std::slice::from_raw_parts_mut(view.address.cast(), view.size) });
    Ok(())
}

impl Tiers {
    /// `storages` are the primary's and the secondary's, which is host memory.
    pub fn new(
        context: &Context,
        storages: [i32; 2],
        disk: Option<Disk>,
        prefill: Prefill,
        model: &Geometry,
        scale: &Scale,
        corrupt_every: Option<u64>,
    ) -> Result<Self> {
        let allocate = |placement, blocks, storage| {
            context.allocate_pool(&model.layout(placement, blocks, scale.tokens_per_id)?, storage)
        };
        let by_block = Placement::ByBlock { alignment: 1 };
        Ok(Self {
            primary: allocate(Placement::ByLayer, scale.primary_blocks, storages[0])?,
            secondary: allocate(by_block, scale.secondary_blocks, storages[1])?,
            disk,
            prefill,
            digests: HashMap::new(),
            corrupt_every,
            stored: [0; 2],
            tally: Tally::default(),
        })
    }

    /// Returns the blocks that were found bad on their way to disk, which the cache must forget.
    pub fn apply(&mut self, step: &Step) -> Result<Vec<u64>> {
        let spoiled =
            step.offloads.get(DISK).map_or(Ok(Vec::new()), |spills| self.spill(spills))?;
        self.offload(&step.offloads[SECONDARY])?;
        self.load(&step.loads[SECONDARY])?;
        let unusable =
            step.loads.get(DISK).map_or(Ok(Vec::new()), |loads| self.load_from_disk(loads))?;
        for id in step.dropped.iter().chain(&spoiled) {
            self.digests.remove(id);
        }
        self.tally.misses += step.misses.len() as u64;
        self.compute(&[&step.misses[..], &unusable].concat())?;
        Ok(spoiled)
    }

    fn offload(&mut self, moves: &Moves) -> Result<()> {
        transfer([&self.primary, &self.secondary], moves, &mut self.tally.offloads, copy)?;
        moves.to.iter().try_for_each(|slot| self.corrupt(SECONDARY, *slot))
    }

    fn load(&mut self, moves: &Moves) -> Result<()> {
        transfer([&self.secondary, &self.primary], moves, &mut self.tally.loads, copy)?;
        self.verify(&sort_out(moves, &[]).1)
    }

    /// Returns the ids of the bad blocks.
    fn spill(&mut self, moves: &Moves) -> Result<Vec<u64>> {
        let Some(disk) = &self.disk else { return Ok(Vec::new()) };
        let copy = verified_copy(&self.digests, moves);
        let bad = transfer([&self.secondary, &disk.pool], moves, &mut self.tally.spills, copy)?;
        let (bad, good) = sort_out(moves, &bad);
        bad.iter().for_each(|(id, _)| self.tally.mismatch(*id, Check::Spill));
        good.iter().try_for_each(|(_, slot)| self.corrupt(DISK, *slot))?;
        Ok(bad.into_iter().map(|(id, _)| id).collect())
    }

    /// Returns the bad blocks and their primary slots, to be computed again.
    fn load_from_disk(&mut self, moves: &Moves) -> Result<Vec<(u64, u32)>> {
        let Some(disk) = &self.disk else { return Ok(Vec::new()) };
        let copy = verified_copy(&self.digests, moves);
        let bad = transfer([&disk.pool, &self.primary], moves, &mut self.tally.disk_loads, copy)?;
        let (bad, good) = sort_out(moves, &bad);
        bad.iter().for_each(|(id, _)| self.tally.mismatch(*id, Check::DiskLoad));
        self.tally.verified += bad.len() as u64;
        self.verify(&good).map(|()| bad)
    }

    fn compute(&mut self, misses: &[(u64, u32)]) -> Result<()> {
        let (ids, slots): (Vec<u64>, Vec<u32>) = misses.iter().copied().unzip();
        self.prefill.fill(&self.primary, &ids, &slots)?;
        let digests = self.primary.blocks(&slots).digests()?;
        // The blocks differ, so their digests must.
        let distinct: HashSet<_> = digests.iter().map(|digest| digest.bytes).collect();
        ensure!(
            distinct.len() == ids.len(),
            crate::WrongBytes("two new blocks have one digest".into())
        );
        self.digests.extend(ids.into_iter().zip(digests));
        Ok(())
    }

    fn verify(&mut self, loaded: &[(u64, u32)]) -> Result<()> {
        let (ids, slots): (Vec<u64>, Vec<u32>) = loaded.iter().copied().unzip();
        for (id, found) in ids.into_iter().zip(self.primary.blocks(&slots).digests()?) {
            self.tally.verified += 1;
            // A damaged block is counted once, however often it is moved afterwards.
            if self.digests.insert(id, found) != Some(found) {
                self.tally.mismatch(id, Check::Checksum);
            }
        }
        Ok(())
    }

    /// Counts a block that has reached a lower tier intact, and flips a bit in it if it is due.
    fn corrupt(&mut self, tier: usize, slot: u32) -> Result<()> {
        self.stored[tier] += 1;
        let count = self.stored[tier];
        if !self.corrupt_every.is_some_and(|every| count.is_multiple_of(every)) {
            return Ok(());
        }
        let rng = &mut fastrand::Rng::with_seed(count);
        let flip = |bytes: &mut [u8]| bytes[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        match &self.disk {
            Some(disk) if tier == DISK => disk.change_block(slot, flip),
            _ => with_host_block(&self.secondary, slot, flip),
        }
    }
}

/// Ids, each with its slot.
type Placed = Vec<(u64, u32)>;

/// The moved blocks and their new slots: those whose index is in `bad`, and the rest.
fn sort_out(moves: &Moves, bad: &[u32]) -> (Placed, Placed) {
    let bad: HashSet<_> = bad.iter().collect();
    let (mut listed, mut rest) = (Vec::new(), Vec::new());
    for ((&id, &slot), index) in moves.ids.iter().zip(&moves.to).zip(0..) {
        if bad.contains(&index) { &mut listed } else { &mut rest }.push((id, slot));
    }
    (listed, rest)
}

fn copy(from: Blocks, to: Blocks) -> Result<()> {
    from.copy_to(to, &Default::default())
}

/// A copy that gives the indices of the blocks that do not match their digests.
fn verified_copy(
    digests: &HashMap<u64, kvlift_digest>,
    moves: &Moves,
) -> impl FnOnce(Blocks, Blocks) -> Result<Vec<u32>> + use<> {
    let expected: Vec<_> = moves.ids.iter().map(|id| digests[id]).collect();
    move |from, to| from.copy_verified_to(to, &expected)
}

/// Makes the moves with `copy`, and counts them.
fn transfer<T: Default>(
    [src, dst]: [&Pool; 2],
    moves: &Moves,
    traffic: &mut Traffic,
    copy: impl FnOnce(Blocks, Blocks) -> Result<T>,
) -> Result<T> {
    if moves.ids.is_empty() {
        return Ok(T::default());
    }
    let (from, to) = (src.blocks(&moves.from), dst.blocks(&moves.to));
    let route = from.route_to(to, &Default::default())?;
    let start = Instant::now();
    let result = copy(from, to)?;
    traffic.time += start.elapsed();
    traffic.blocks += moves.ids.len() as u64;
    *traffic.routes.entry(route).or_default() += moves.ids.len() as u64;
    Ok(result)
}
