//! Finds a context's device and pinned memories by address.

use super::range::{Memory, MemoryUse};
use super::storage::Storage;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub struct MemoryIndex(Mutex<State>);

#[derive(Default)]
struct State {
    memories: Vec<Weak<Memory>>,
    /// The length at which those that are gone are next cleared out.
    next_clearing: usize,
    /// Made on first need after each change.
    map: Option<Arc<AddressMap>>,
}

/// The memories as they were at one moment. None lies within another, and they ascend.
pub struct AddressMap {
    starts: Vec<u64>,
    pub entries: Vec<MapEntry>,
}

pub struct MapEntry {
    start: u64,
    end: u64,
    pub storage: Storage,
    pub is_writable: bool,
    /// See `Pool::seams`.
    pub seams: Vec<u64>,
    memory: Weak<Memory>,
}

impl MemoryIndex {
    pub fn add(&self, memory: &Arc<Memory>) {
        if matches!(memory.storage, Storage::Pinned | Storage::Device) {
            let mut state = self.0.lock();
            if state.memories.len() >= state.next_clearing {
                state.memories.retain(|memory| memory.strong_count() > 0);
                state.next_clearing = 2 * state.memories.len() + 16;
            }
            state.memories.push(Arc::downgrade(memory));
            state.map = None;
        }
    }

    /// It may have memories that have since been released or unregistered.
    pub fn map(&self) -> Arc<AddressMap> {
        let mut state = self.0.lock();
        if let Some(map) = &state.map {
            return map.clone();
        }
        let live: Vec<Arc<Memory>> = state.memories.iter().filter_map(Weak::upgrade).collect();
        let map = state.map.insert(Arc::new(AddressMap::of(&live))).clone();
        // Dropping the last reference to a memory can wait for the GPU.
        drop(state);
        map
    }

    /// For when the map has been found to have such a memory.
    pub fn forget_map(&self) {
        self.0.lock().map = None;
    }
}

impl AddressMap {
    fn of(memories: &[Arc<Memory>]) -> Self {
        let entry = |memory: &Arc<Memory>| MapEntry {
            start: memory.address,
            end: memory.address + memory.size,
            storage: memory.storage,
            is_writable: memory.writable,
            seams: memory.seams.clone(),
            memory: Arc::downgrade(memory),
        };
        let mut entries: Vec<_> =
            memories.iter().filter(|it| it.is_registered()).map(entry).collect();
        entries.sort_by_key(|entry| (entry.start, std::cmp::Reverse(entry.end)));
        entries.dedup_by(|next, kept| next.end <= kept.end);
        Self { starts: entries.iter().map(|entry| entry.start).collect(), entries }
    }

    /// Whether it has a memory that has been released or unregistered.
    pub fn is_stale(&self) -> bool {
        !self
            .entries
            .iter()
            .all(|entry| entry.memory.upgrade().is_some_and(|it| it.is_registered()))
    }

    /// The index of an entry that has all of those bytes.
    pub fn find(&self, address: u64, size: u64) -> Option<usize> {
        let index = self.starts.partition_point(|start| *start <= address).checked_sub(1)?;
        self.entries[index].addresses().has(address, size).then_some(index)
    }
}

#[derive(Clone, Copy)]
pub struct Addresses {
    start: u64,
    size: u64,
}

impl Addresses {
    #[inline]
    pub fn has(self, address: u64, size: u64) -> bool {
        let offset = address.wrapping_sub(self.start);
        offset < self.size && size <= self.size - offset
    }
}

impl MapEntry {
    pub fn addresses(&self) -> Addresses {
        Addresses { start: self.start, size: self.end - self.start }
    }

    /// `None` if the memory has been released or unregistered.
    pub fn begin(&self) -> Option<MemoryUse> {
        self.memory.upgrade()?.begin()
    }
}
