//! The pools behind the cache: carries out its steps, and checks what comes back.
//!
//! Transfers to and from disk are verified by kvlift, and a bad block is dealt with as a runtime
//! would. Every block that is loaded is then hashed again where it landed, by a separate call.

use super::cache::{DISK, Moves, Placed, SECONDARY, Step};
use super::disk::Disk;
use super::host_block::with_host_block;
use super::prefill::Prefill;
use super::report::{Check, Counts, Traffic};
use super::scale::{Scale, Storages};
use crate::api::{Context, Pool};
use crate::error::WrongBytes;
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
    pub counts: Counts,
}

impl Tiers {
    pub fn new(
        context: &Context,
        storages: Storages,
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
            primary: allocate(Placement::ByLayer, scale.primary_blocks, storages.primary)?,
            secondary: allocate(by_block, scale.secondary_blocks, storages.secondary)?,
            disk,
            prefill,
            digests: HashMap::new(),
            corrupt_every,
            stored: [0; 2],
            counts: Counts::default(),
        })
    }

    /// Returns the blocks that were found bad on their way to disk, which the cache must forget.
    pub fn apply(&mut self, step: &Step) -> Result<Vec<u64>> {
        let mut bad_ids = Vec::new();
        if let Some(spills) = step.offloads.get(DISK) {
            bad_ids = self.spill(spills)?;
        }
        self.offload(&step.offloads[SECONDARY])?;
        self.load(&step.loads[SECONDARY])?;
        let mut to_compute = step.misses.clone();
        if let Some(loads) = step.loads.get(DISK) {
            to_compute.extend(self.load_from_disk(loads)?);
        }
        for id in step.dropped.iter().chain(&bad_ids) {
            self.digests.remove(id);
        }
        self.counts.misses += step.misses.len() as u64;
        self.compute(&to_compute)?;
        Ok(bad_ids)
    }

    fn offload(&mut self, moves: &Moves) -> Result<()> {
        transfer(&self.primary, &self.secondary, moves, None, &mut self.counts.offloads)?;
        for &slot in &moves.to {
            self.corrupt_if_due(SECONDARY, slot)?;
        }
        Ok(())
    }

    fn load(&mut self, moves: &Moves) -> Result<()> {
        let arrived =
            transfer(&self.secondary, &self.primary, moves, None, &mut self.counts.loads)?;
        self.verify(&arrived.good)
    }

    /// Returns the ids of the bad blocks.
    fn spill(&mut self, moves: &Moves) -> Result<Vec<u64>> {
        let Some(disk) = &self.disk else { return Ok(Vec::new()) };
        let expected = self.digests_of(moves);
        let arrived =
            transfer(&self.secondary, &disk.pool, moves, Some(&expected), &mut self.counts.spills)?;
        for block in &arrived.bad {
            self.counts.add_mismatch(block.id, Check::Spill);
        }
        for block in &arrived.good {
            self.corrupt_if_due(DISK, block.slot)?;
        }
        Ok(arrived.bad.iter().map(|block| block.id).collect())
    }

    /// Returns the bad blocks, which must be computed again.
    fn load_from_disk(&mut self, moves: &Moves) -> Result<Vec<Placed>> {
        let Some(disk) = &self.disk else { return Ok(Vec::new()) };
        let expected = self.digests_of(moves);
        let arrived = transfer(
            &disk.pool,
            &self.primary,
            moves,
            Some(&expected),
            &mut self.counts.disk_loads,
        )?;
        for block in &arrived.bad {
            self.counts.add_mismatch(block.id, Check::DiskLoad);
        }
        self.counts.verified += arrived.bad.len() as u64;
        self.verify(&arrived.good)?;
        Ok(arrived.bad)
    }

    fn digests_of(&self, moves: &Moves) -> Vec<kvlift_digest> {
        moves.ids.iter().map(|id| self.digests[id]).collect()
    }

    fn compute(&mut self, blocks: &[Placed]) -> Result<()> {
        let ids: Vec<u64> = blocks.iter().map(|block| block.id).collect();
        let slots: Vec<u32> = blocks.iter().map(|block| block.slot).collect();
        self.prefill.fill(&self.primary, &ids, &slots)?;
        let digests = self.primary.blocks(&slots).digests()?;
        // The blocks differ, so their digests must.
        let distinct: HashSet<_> = digests.iter().map(|digest| digest.bytes).collect();
        ensure!(distinct.len() == ids.len(), WrongBytes("two new blocks have one digest".into()));
        self.digests.extend(ids.into_iter().zip(digests));
        Ok(())
    }

    fn verify(&mut self, loaded: &[Placed]) -> Result<()> {
        let slots: Vec<u32> = loaded.iter().map(|block| block.slot).collect();
        let digests = self.primary.blocks(&slots).digests()?;
        for (&Placed { id, .. }, found) in loaded.iter().zip(digests) {
            self.counts.verified += 1;
            // A damaged block is counted once, however often it is moved afterwards.
            if self.digests.insert(id, found) != Some(found) {
                self.counts.add_mismatch(id, Check::Checksum);
            }
        }
        Ok(())
    }

    /// Counts a block that has reached a lower tier intact, and flips a bit in it if it is due.
    fn corrupt_if_due(&mut self, tier: usize, slot: u32) -> Result<()> {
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

/// The blocks of a transfer, in their new slots.
#[derive(Default)]
struct Arrived {
    good: Vec<Placed>,
    /// Those that did not match their expected digests.
    bad: Vec<Placed>,
}

/// Makes the moves, verified if there are `expected` digests, and counts them in `traffic`.
fn transfer(
    src: &Pool,
    dst: &Pool,
    moves: &Moves,
    expected: Option<&[kvlift_digest]>,
    traffic: &mut Traffic,
) -> Result<Arrived> {
    let mut arrived = Arrived::default();
    if moves.ids.is_empty() {
        return Ok(arrived);
    }
    let from = src.blocks(&moves.from);
    let to = dst.blocks(&moves.to);
    let route = from.route_to(to, &Default::default())?;
    let mut bad_indices = Vec::new();
    let start = Instant::now();
    match expected {
        Some(expected) => bad_indices = from.copy_verified_to(to, expected)?,
        None => from.copy_to(to, &Default::default())?,
    }
    traffic.time += start.elapsed();
    traffic.blocks += moves.ids.len() as u64;
    *traffic.routes.entry(route).or_default() += moves.ids.len() as u64;

    let bad_indices: HashSet<u32> = bad_indices.into_iter().collect();
    for (index, &id) in moves.ids.iter().enumerate() {
        let block = Placed { id, slot: moves.to[index] };
        if bad_indices.contains(&(index as u32)) {
            arrived.bad.push(block);
        } else {
            arrived.good.push(block);
        }
    }
    Ok(arrived)
}
