//! Memory that is registered with NIXL, and the lists of runs between it and a peer's.

use super::agent::{Agent, Registration};
use super::slots::Buffer;
use crate::error::{Error, Result, bail};
use crate::memory::{Dropped, Memory, Pool, Storage};
use crate::sys::nixl::{Run, Space};
use crate::transfer::plan::Strided;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// Runs in one NIXL request. This bounds the list, however many runs a plan has.
const LIST: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub space: Space,
    pub range: Range<u64>,
}

/// A region as one side lends it to the other. NIXL's description goes only with the first loan.
#[derive(Serialize, Deserialize)]
pub struct Described {
    pub region: Region,
    pub description: Option<Vec<u8>>,
}

pub struct Registered {
    pub serial: u64,
    pub region: Region,
    pub description: Vec<u8>,
    /// Keeps the owner's address from being given to another.
    _owner: Weak<dyn Send + Sync>,
    _registration: Registration,
}

/// Each range is registered at its first use, until its owner goes. A peer cannot be made to forget
/// a range, so each has a space of its own, and a later one at the same addresses is not mistaken for it.
pub struct Regions {
    /// By the owner's address and the range's start.
    known: HashMap<(usize, u64), Arc<Registered>>,
    /// The key in `known` of each pool's memory, by its serial. Slots and staging last as long as we do.
    memories: HashMap<u64, (usize, u64)>,
    dropped: Arc<Dropped>,
    made: u64,
    agent: Arc<Agent>,
}

impl Regions {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self {
            known: HashMap::new(),
            memories: HashMap::new(),
            dropped: Arc::default(),
            made: 0,
            agent,
        }
    }

    pub fn of_range(
        &mut self,
        owner: Arc<dyn Send + Sync>,
        range: Range<u64>,
        on_gpu: bool,
    ) -> Result<Arc<Registered>> {
        let key = (Arc::as_ptr(&owner).addr(), range.start);
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        self.drop_unowned();
        self.made += 1;
        let space = if on_gpu { Space::Device(self.made) } else { Space::Host(self.made) };
        let (_registration, description) = (
            self.agent.register(space, range.clone())?,
            self.agent.describe(space, range.clone())?,
        );
        let (region, _owner) = (Region { space, range }, Arc::downgrade(&owner));
        let registered =
            Registered { serial: self.made, region, description, _owner, _registration };
        Ok(self.known.entry(key).or_insert(Arc::new(registered)).clone())
    }

    pub fn of_slot(&mut self, slot: &Buffer) -> Result<Vec<Arc<Registered>>> {
        Ok(vec![self.of_range(slot.memory.clone(), slot.range.clone(), slot.on_gpu)?])
    }

    /// Ascending. `has_gpu` says that NIXL may touch device memory.
    pub fn of_pool(&mut self, pool: &Pool, has_gpu: bool) -> Result<Vec<Arc<Registered>>> {
        let on_gpu = pool.storage == Storage::Device;
        if on_gpu && !has_gpu {
            bail!(Unsupported, "NIXL does not have this GPU's memory");
        }
        let mut memories = pool.memories().to_vec();
        memories.sort_unstable_by_key(|memory| memory.address);
        let register = |memory: Arc<Memory>| {
            let range = memory.address..memory.address + memory.size;
            let key = (Arc::as_ptr(&memory).addr(), range.start);
            let registered = self.of_range(memory.clone(), range, on_gpu)?;
            if self.memories.insert(registered.serial, key).is_none() {
                memory.drop_report.watch(&self.dropped, registered.serial);
            }
            Ok(registered)
        };
        memories.into_iter().map(register).collect()
    }

    pub fn drop_unowned(&mut self) {
        let dropped = std::mem::take(&mut *self.dropped.lock());
        self.deregister(dropped);
    }

    /// Newest first: NIXL keeps an array in the order of serials, and closes the gap at each removal.
    fn deregister(&mut self, mut serials: Vec<u64>) {
        serials.sort_unstable();
        for key in serials.iter().rev().filter_map(|serial| self.memories.remove(serial)) {
            self.known.remove(&key);
        }
    }
}

impl Drop for Regions {
    fn drop(&mut self) {
        self.deregister(self.memories.keys().copied().collect());
    }
}

/// Gives `send` the copies' merged runs in bounded lists, each with its source as its local end, and
/// cut where a region of either side ends. Each side's regions are ascending.
pub fn for_each_list(
    copies: &[Strided],
    regions: [&[Region]; 2],
    mut send: impl FnMut(&mut [Run]) -> Result<()>,
) -> Result<()> {
    let around = |regions: &[Region], address: u64| {
        let before = &regions[..regions.partition_point(|region| region.range.start <= address)];
        let region = before.last().filter(|region| address < region.range.end);
        let outside =
            || Error::OutOfRange(format!("address {address:#x} is in no registered memory"));
        region.map(|region| (region.space, region.range.end - address)).ok_or_else(outside)
    };
    let (mut list, mut result) = (Vec::new(), Ok(()));
    let mut add = |mut from: u64, mut to: u64, mut left: u64| {
        while left > 0 {
            let (source, target) = (around(regions[0], from)?, around(regions[1], to)?);
            let size = left.min(source.1).min(target.1);
            list.push(Run { local: (source.0, from), other: (target.0, to), size });
            (from, to, left) = (from + size, to + size, left - size);
            if list.len() == LIST {
                send(&mut std::mem::take(&mut list))?;
            }
        }
        Ok(())
    };
    for copy in copies {
        copy.for_each_run(|from, to, size| {
            if result.is_ok() {
                result = add(from, to, size);
            }
        });
    }
    result.and_then(|()| if list.is_empty() { Ok(()) } else { send(&mut list) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::plan::Side;

    #[test]
    fn runs_are_cut_where_regions_end_and_refused_outside_them() {
        let side =
            |base| Side { ids: vec![0, 1], planes: vec![base], block_stride: 50, strides: [0, 0] };
        let copy = [Strided { counts: [1, 1], run: 50, src: side(100), dst: side(500) }];
        let region = |number, range| Region { space: Space::Host(number), range };
        let (src, mut sent) = ([region(1, 90..130), region(2, 130..200)], Vec::new());
        let record = |runs: &mut [Run]| {
            sent.extend(runs.iter().map(|run| (run.local, run.other.1, run.size)));
            Ok(())
        };
        for_each_list(&copy, [&src, &[region(3, 500..600)]], record).unwrap();
        assert_eq!(sent, [((Space::Host(1), 100), 500, 30), ((Space::Host(2), 130), 530, 70)]);
        assert!(for_each_list(&copy, [&src, &[region(3, 500..599)]], |_| Ok(())).is_err());
    }
}
