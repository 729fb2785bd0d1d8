//! Turns a transfer with a remote pool that is mapped here into a local one.

use crate::memory::Pool;
use crate::plan::{Blocks, End};
use crate::sys::background;
use std::collections::BTreeMap;
use std::sync::Arc;

/// By the serials of the remote pools. Each is asked once.
pub struct MappedPools(BTreeMap<u64, Option<Arc<Pool>>>);

impl MappedPools {
    /// A destination that a failed push could still overwrite stays remote: pushes through the owner wait for that one.
    pub fn of(copies: &[[Blocks; 2]]) -> Self {
        let mut pools = BTreeMap::new();
        for end in [End::Dst, End::Src] {
            for pool in copies.iter().map(|ends| ends[end as usize].pool) {
                let Some((mapped, remote)) = pool.mapped().zip(pool.remote()) else { continue };
                pools.entry(pool.serial()).or_insert_with(|| {
                    let must_wait = end == End::Dst && remote.session.late_pushes.any_unsettled();
                    if must_wait { None } else { mapped.get() }
                });
            }
        }
        Self(pools)
    }

    /// Gives the copies as they were if some remote pools are left, which may share bytes with the mapped ones.
    pub fn stand_in<'a>(&'a self, copies: &mut [[Blocks<'a>; 2]]) -> Option<Vec<[Blocks<'a>; 2]>> {
        let for_end =
            |ends: &[Blocks; 2], end: usize| self.0.get(&ends[end].pool.serial())?.as_ref();
        let is_left = |ends: &[Blocks; 2]| {
            (0..2).any(|end| ends[end].pool.remote().is_some() && for_end(ends, end).is_none())
        };
        if !self.0.values().any(Option::is_some) {
            return None;
        }
        let given = copies.iter().any(is_left).then(|| copies.to_vec());
        for ends in copies {
            for end in 0..2 {
                if let Some(mapped) = for_end(ends, end) {
                    ends[end].pool = mapped;
                }
            }
        }
        given
    }
}

impl Drop for MappedPools {
    /// These may be the last references, and unmapping can wait for every stream.
    fn drop(&mut self) {
        background::scope(|| self.0.clear());
    }
}
