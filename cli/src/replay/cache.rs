//! The bookkeeping of a tiered LRU cache: which block is in which slot. It moves no bytes.
//!
//! A block is in one tier at most. Eviction offloads it to the next tier, and a hit loads it
//! straight back to the primary one.

use lru::LruCache;

/// Indices of the tiers below the primary.
pub const SECONDARY: usize = 0;
pub const DISK: usize = 1;

struct Tier {
    slots: LruCache<u64, u32>,
    free: Vec<u32>,
}

impl Tier {
    fn new(slots: u32) -> Self {
        Self { slots: LruCache::unbounded(), free: (0..slots).rev().collect() }
    }

    fn admit(&mut self, id: u64) -> Admission {
        let admission = match self.free.pop() {
            Some(slot) => Admission { slot, evicted: None },
            None => {
                let (oldest, slot) = self.slots.pop_lru().expect("a step fits its tiers");
                Admission { slot, evicted: Some(oldest) }
            }
        };
        self.slots.push(id, admission.slot);
        admission
    }
}

/// The slot that a tier gave to a block, and the block that was in it.
struct Admission {
    slot: u32,
    evicted: Option<u64>,
}

/// A slot in one of the lower tiers.
struct Location {
    tier: usize,
    slot: u32,
}

/// A block and its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub id: u64,
    pub slot: u32,
}

/// Blocks that go from the slots of one tier to those of another.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Moves {
    pub ids: Vec<u64>,
    pub from: Vec<u32>,
    pub to: Vec<u32>,
}

impl Moves {
    fn push(&mut self, id: u64, from: u32, to: u32) {
        self.ids.push(id);
        self.from.push(from);
        self.to.push(to);
    }
}

/// What it takes to have some blocks in the primary tier, in the order to do it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// Into each lower tier from the one above it. The lowest goes first, to make room.
    pub offloads: Vec<Moves>,
    /// From each lower tier to the primary.
    pub loads: Vec<Moves>,
    /// Blocks in no tier, and the primary slot to compute each in.
    pub misses: Vec<Placed>,
    /// Blocks that left the last tier.
    pub dropped: Vec<u64>,
}

pub struct Cache {
    primary: Tier,
    lower: Vec<Tier>,
    /// The most blocks in one step: then none evicts another of the same step.
    pub step_limit: usize,
}

impl Cache {
    /// Each lower tier has two slots or more.
    pub fn new(primary: u32, lower: &[u32]) -> Self {
        let step_limit = lower.iter().map(|slots| slots / 2).fold(primary, u32::min) as usize;
        let lower = lower.iter().copied().map(Tier::new).collect();
        Self { primary: Tier::new(primary), lower, step_limit }
    }

    pub fn step(&mut self, ids: &[u64]) -> Step {
        // Hits are claimed first, so that making room for the rest cannot push them out.
        let mut sources = Vec::new();
        for &id in ids {
            let is_in_primary = self.primary.slots.get(&id).is_some();
            sources.push(if is_in_primary { None } else { self.take(id) });
        }
        let mut step = Step::default();
        step.offloads.resize_with(self.lower.len(), Moves::default);
        step.loads.resize_with(self.lower.len(), Moves::default);
        for (&id, source) in ids.iter().zip(sources) {
            if self.primary.slots.contains(&id) {
                continue;
            }
            let slot = self.admit(id, &mut step);
            match source {
                Some(source) => step.loads[source.tier].push(id, source.slot, slot),
                None => step.misses.push(Placed { id, slot }),
            }
        }
        for (tier, loads) in self.lower.iter_mut().zip(&step.loads) {
            tier.free.extend(&loads.from);
        }
        step
    }

    /// Gives `id` a primary slot. Each block that this evicts moves one tier down, as `step` records.
    fn admit(&mut self, id: u64, step: &mut Step) -> u32 {
        let mut above = self.primary.admit(id);
        let primary_slot = above.slot;
        for (tier, offloads) in self.lower.iter_mut().zip(&mut step.offloads) {
            let Some(evicted) = above.evicted else { break };
            let below = tier.admit(evicted);
            offloads.push(evicted, above.slot, below.slot);
            above = below;
        }
        step.dropped.extend(above.evicted);
        primary_slot
    }

    /// Drops a block from the lower tiers, so that its next use is a miss.
    pub fn forget(&mut self, id: u64) {
        if let Some(Location { tier, slot }) = self.take(id) {
            self.lower[tier].free.push(slot);
        }
    }

    /// Takes `id` out of the lower tiers, and says where it was. The slot is not yet free.
    fn take(&mut self, id: u64) -> Option<Location> {
        for (index, tier) in self.lower.iter_mut().enumerate() {
            if let Some(slot) = tier.slots.pop(&id) {
                return Some(Location { tier: index, slot });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{HashMap, HashSet};

    fn one(id: u64, from: u32, to: u32) -> Moves {
        Moves { ids: vec![id], from: vec![from], to: vec![to] }
    }

    #[test]
    fn the_least_recently_used_block_goes_down_and_comes_back() {
        let mut cache = Cache::new(2, &[4]);
        assert_eq!(
            cache.step(&[10, 11]).misses,
            [Placed { id: 10, slot: 0 }, Placed { id: 11, slot: 1 }]
        );
        assert_eq!(cache.step(&[10]), cache.step(&[]));
        assert_eq!(cache.step(&[12]).offloads, [one(11, 1, 0)]);
        let step = cache.step(&[11, 11]);
        assert_eq!(step.offloads, [one(10, 0, 1)]);
        assert_eq!(step.loads, [one(11, 0, 0)]);
        assert_eq!(step.misses, []);
    }

    #[test]
    fn a_block_falls_tier_by_tier_and_comes_back_in_one_move() {
        let mut cache = Cache::new(1, &[2, 2]);
        for id in 10..13 {
            cache.step(&[id]);
        }
        assert_eq!(cache.step(&[13]).offloads, [one(12, 0, 0), one(10, 0, 0)]);
        let step = cache.step(&[10]);
        assert_eq!(step.offloads, [one(13, 0, 1), one(11, 1, 1)]);
        assert_eq!(step.loads, [Moves::default(), one(10, 0, 0)]);
        assert!(cache.step(&[14]).dropped.is_empty(), "the load freed a slot");
        assert_eq!(cache.step(&[15]).dropped, [11]);
        cache.forget(12);
        assert_eq!(cache.step(&[12]).misses, [Placed { id: 12, slot: 0 }]);
    }

    /// What each slot holds, by tier and slot. The primary tier is 0.
    type Contents = HashMap<(usize, u32), u64>;

    fn carry_out(moves: &Moves, src: usize, dst: usize, contents: &mut Contents) {
        for ((&id, &from), &to) in moves.ids.iter().zip(&moves.from).zip(&moves.to) {
            assert_eq!(contents.remove(&(src, from)), Some(id));
            assert_eq!(contents.insert((dst, to), id), None, "a cached block was overwritten");
        }
    }

    #[test]
    fn following_the_steps_leaves_every_requested_block_in_the_primary_tier() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let two_tiers: [&[u32]; 4] = [&[1, 2], &[3, 2], &[4, 9], &[9, 5]];
        let three_tiers: [&[u32]; 4] = [&[1, 2, 2], &[2, 4, 9], &[3, 7, 4], &[4, 8, 8]];
        for sizes in two_tiers.into_iter().chain(three_tiers) {
            let mut cache = Cache::new(sizes[0], &sizes[1..]);
            let mut contents = Contents::new();
            for _ in 0..2000 {
                let ids: Vec<u64> =
                    (0..rng.usize(..=cache.step_limit)).map(|_| rng.u64(..30)).collect();
                let Step { offloads, loads, misses, dropped } = cache.step(&ids);
                assert!(misses.iter().all(|miss| contents.values().all(|held| *held != miss.id)));
                contents.retain(|_, id| !dropped.contains(id));
                for (tier, moves) in offloads.iter().enumerate().rev() {
                    carry_out(moves, tier, tier + 1, &mut contents);
                }
                for (tier, moves) in loads.iter().enumerate() {
                    carry_out(moves, tier + 1, 0, &mut contents);
                }
                for Placed { id, slot } in misses {
                    assert_eq!(contents.insert((0, slot), id), None);
                }
                let in_primary = |id| contents.iter().any(|(at, held)| at.0 == 0 && held == id);
                assert!(ids.iter().all(in_primary));
                assert!(contents.keys().all(|(tier, slot)| *slot < sizes[*tier]));
                assert_eq!(contents.values().collect::<HashSet<_>>().len(), contents.len());

                let forgotten = rng.u64(..300);
                cache.forget(forgotten);
                contents.retain(|(tier, _), id| *tier == 0 || *id != forgotten);
            }
        }
    }
}
