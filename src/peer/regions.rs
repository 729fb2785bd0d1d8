//! Memory that is registered with NIXL.

use super::agent::{Agent, Registration};
use crate::error::{Result, bail};
use crate::memory::{Dropped, Memory, Pool, Storage};
use crate::nixl::Region;
use crate::staging::PeerBuffer;
use crate::sys::nixl::Space;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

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

    pub fn of_slot(&mut self, slot: &PeerBuffer) -> Result<Vec<Arc<Registered>>> {
        Ok(vec![self.of_range(slot.memory.clone(), slot.range.clone(), slot.on_gpu)?])
    }

    /// Ascending. `has_gpu` says that NIXL may touch device memory.
    pub fn of_pool(&mut self, pool: &Pool, has_gpu: bool) -> Result<Vec<Arc<Registered>>> {
        let on_gpu = pool.storage() == Storage::Device;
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
