//! The pools behind the cache: carries out its steps, and checks what comes back.

use super::cache::{Moves, Step};
use super::model::Model;
use super::report::{Mismatch, Tally, Traffic};
use super::scale::{MATERIAL_BLOCKS, Scale};
use crate::api::{Context, Layout, Pool};
use anyhow::{Result, ensure};
use kvlift::ffi::*;
use std::collections::{HashMap, HashSet};
use std::time::Instant;

pub struct Tiers {
    /// One buffer a layer, as vLLM keeps its cache.
    primary: Pool,
    secondary: Pool,
    material: Pool,
    layers: u32,
    /// Of each cached block, taken when it was computed.
    digests: HashMap<u64, kvlift_digest>,
    corrupt_every: Option<u64>,
    pub tally: Tally,
}

/// Lends `change` one block of a contiguous host pool that has no transfer in flight.
fn with_host_block(pool: &Pool, id: u32, change: impl FnOnce(&mut [u8])) -> Result<()> {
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
        model: &Model,
        scale: &Scale,
        corrupt_every: Option<u64>,
    ) -> Result<Self> {
        let allocate = |kind, blocks, storage| {
            context.allocate_pool(
                &Layout::new(&model.config(kind, blocks, scale.tokens_per_id))?,
                storage,
            )
        };
        let noise =
            allocate(KVLIFT_LAYOUT_FULLY_CONTIGUOUS, MATERIAL_BLOCKS, KVLIFT_STORAGE_SYSTEM)?;
        let material = allocate(KVLIFT_LAYOUT_FULLY_CONTIGUOUS, MATERIAL_BLOCKS, storages[0])?;
        let ids: Vec<u32> = (0..MATERIAL_BLOCKS).collect();
        for &id in &ids {
            with_host_block(&noise, id, |bytes| fastrand::Rng::with_seed(id.into()).fill(bytes))?;
        }
        noise.blocks(&ids).copy_to(material.blocks(&ids), &Default::default())?;
        Ok(Self {
            primary: allocate(
                KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST,
                scale.primary_blocks,
                storages[0],
            )?,
            secondary: allocate(
                KVLIFT_LAYOUT_FULLY_CONTIGUOUS,
                scale.secondary_blocks,
                storages[1],
            )?,
            material,
            layers: model.layers,
            digests: HashMap::new(),
            corrupt_every,
            tally: Tally::default(),
        })
    }

    pub fn apply(&mut self, step: &Step) -> Result<()> {
        let offloaded_before = self.tally.offloads.blocks;
        transfer(&self.primary, &self.secondary, &step.offloads, &mut self.tally.offloads)?;
        self.corrupt(&step.offloads, offloaded_before)?;
        transfer(&self.secondary, &self.primary, &step.loads, &mut self.tally.loads)?;
        self.verify(&step.loads)?;
        for id in &step.dropped {
            self.digests.remove(id);
        }
        self.compute(&step.misses)
    }

    /// Stands in for prefill: each layer is copied from a random block that the id picks.
    fn compute(&mut self, misses: &[(u64, u32)]) -> Result<()> {
        let (ids, slots): (Vec<u64>, Vec<u32>) = misses.iter().copied().unzip();
        let mut pickers: Vec<_> = ids.iter().map(|id| fastrand::Rng::with_seed(*id)).collect();
        for start in 0..if misses.is_empty() { 0 } else { self.layers } {
            let layer = kvlift_range { start, end: start + 1 };
            let picks: Vec<u32> =
                pickers.iter_mut().map(|picker| picker.u32(..MATERIAL_BLOCKS)).collect();
            let (from, to) = (self.material.blocks(&picks), self.primary.blocks(&slots));
            from.layers(&layer).copy_to(to.layers(&layer), &Default::default())?;
        }
        let digests = self.primary.blocks(&slots).digests()?;
        // If blocks were alike, loading the wrong one would go unnoticed.
        let distinct: HashSet<_> = digests.iter().map(|digest| digest.bytes).collect();
        ensure!(
            distinct.len() == ids.len(),
            crate::WrongBytes("two new blocks have one digest".into())
        );
        self.digests.extend(ids.into_iter().zip(digests));
        self.tally.misses += slots.len() as u64;
        Ok(())
    }

    fn verify(&mut self, loads: &Moves) -> Result<()> {
        for (&id, found) in loads.ids.iter().zip(self.primary.blocks(&loads.to).digests()?) {
            self.tally.verified += 1;
            // A damaged block is counted once, however often it is loaded afterwards.
            if self.digests.insert(id, found) != Some(found) {
                self.tally.mismatches.push(Mismatch { request: self.tally.requests + 1, id });
            }
        }
        Ok(())
    }

    fn corrupt(&self, offloads: &Moves, before: u64) -> Result<()> {
        let Some(every) = self.corrupt_every else { return Ok(()) };
        for (&slot, count) in
            offloads.to.iter().zip(before + 1..).filter(|(_, count)| count % every == 0)
        {
            let rng = &mut fastrand::Rng::with_seed(count);
            with_host_block(&self.secondary, slot, |bytes| {
                bytes[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8)
            })?;
        }
        Ok(())
    }
}

fn transfer(src: &Pool, dst: &Pool, moves: &Moves, traffic: &mut Traffic) -> Result<()> {
    if moves.ids.is_empty() {
        return Ok(());
    }
    let (from, to, preferences) =
        (src.blocks(&moves.from), dst.blocks(&moves.to), Default::default());
    let (strategy, method) = from.route_to(to, &preferences)?;
    let start = Instant::now();
    from.copy_to(to, &preferences)?;
    traffic.time += start.elapsed();
    traffic.blocks += moves.ids.len() as u64;
    *traffic.routes.entry((strategy, method)).or_default() += moves.ids.len() as u64;
    Ok(())
}
