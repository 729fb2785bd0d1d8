//! The bookkeeping of a two-tier LRU cache: which block is in which slot. It moves no bytes.
//!
//! A block is in one tier at most. Eviction offloads it to the next tier, and a hit loads it back.

use lru::LruCache;

struct Tier {
    slots: LruCache<u64, u32>,
    free: Vec<u32>,
}

impl Tier {
    fn new(slots: u32) -> Self {
        Self { slots: LruCache::unbounded(), free: (0..slots).rev().collect() }
    }

    /// Finds `id` a slot. Returns it, and the block that was in it.
    fn admit(&mut self, id: u64) -> (u32, Option<u64>) {
        let (slot, evicted) = match self.free.pop() {
            Some(slot) => (slot, None),
            None => self
                .slots
                .pop_lru()
                .map(|(old, slot)| (slot, Some(old)))
                .expect("a step fits its tiers"),
        };
        self.slots.push(id, slot);
        (slot, evicted)
    }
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
    pub offloads: Moves,
    pub loads: Moves,
    /// Blocks in no tier, and the primary slot to compute each in.
    pub misses: Vec<(u64, u32)>,
    /// Blocks that left the last tier.
    pub dropped: Vec<u64>,
}

pub struct Cache {
    primary: Tier,
    secondary: Tier,
    /// The most blocks in one step: then none evicts another of the same step.
    pub step_limit: usize,
}

impl Cache {
    /// The secondary tier has two slots or more.
    pub fn new(primary: u32, secondary: u32) -> Self {
        let step_limit = primary.min(secondary / 2) as usize;
        Self { primary: Tier::new(primary), secondary: Tier::new(secondary), step_limit }
    }

    pub fn step(&mut self, ids: &[u64]) -> Step {
        // Hits are claimed first, so that making room for the rest cannot push them out.
        let claim = |id: &u64| {
            self.primary.slots.get(id).is_none().then(|| self.secondary.slots.pop(id))?
        };
        let sources: Vec<Option<u32>> = ids.iter().map(claim).collect();
        let mut step = Step::default();
        for (&id, source) in ids.iter().zip(sources) {
            if self.primary.slots.contains(&id) {
                continue;
            }
            let (slot, evicted) = self.primary.admit(id);
            if let Some(evicted) = evicted {
                let (below, dropped) = self.secondary.admit(evicted);
                step.offloads.push(evicted, slot, below);
                step.dropped.extend(dropped);
            }
            match source {
                Some(source) => step.loads.push(id, source, slot),
                None => step.misses.push((id, slot)),
            }
        }
        self.secondary.free.extend(&step.loads.from);
        step
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::{HashMap, HashSet};

    #[test]
    fn the_least_recently_used_block_goes_down_and_comes_back() {
        let mut cache = Cache::new(2, 4);
        assert_eq!(cache.step(&[10, 11]).misses, [(10, 0), (11, 1)]);
        assert_eq!(cache.step(&[10]), Step::default());
        assert_eq!(cache.step(&[12]).offloads, Moves { ids: vec![11], from: vec![1], to: vec![0] });
        let step = cache.step(&[11, 11]);
        assert_eq!(step.offloads, Moves { ids: vec![10], from: vec![0], to: vec![1] });
        assert_eq!(
            (step.loads, step.misses),
            (Moves { ids: vec![11], from: vec![0], to: vec![0] }, vec![])
        );
    }

    #[test]
    fn following_the_steps_leaves_every_requested_block_in_the_primary_tier() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (primary, secondary) in [(1, 2), (3, 2), (4, 9), (9, 5)] {
            let (mut cache, mut upper, mut lower) =
                (Cache::new(primary, secondary), HashMap::new(), HashMap::new());
            for _ in 0..2000 {
                let ids: Vec<u64> =
                    (0..rng.usize(..=cache.step_limit)).map(|_| rng.u64(..20)).collect();
                let Step { offloads, loads, misses, .. } = cache.step(&ids);
                assert_eq!(offloads.to.iter().collect::<HashSet<_>>().len(), offloads.to.len());
                lower.extend(
                    offloads.from.iter().zip(offloads.to).map(|(from, to)| (to, upper[from])),
                );
                assert!(loads.from.iter().map(|from| lower[from]).eq(loads.ids.iter().copied()));
                upper.extend(
                    loads
                        .to
                        .into_iter()
                        .zip(loads.ids)
                        .chain(misses.into_iter().map(|(id, slot)| (slot, id))),
                );
                assert!(ids.iter().all(|id| upper.values().any(|held| held == id)));
            }
        }
    }
}
