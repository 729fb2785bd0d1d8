//! Passes the hashes of blocks that span chunks from each chunk's track to the next one's.

use super::schedule::ChunkId;
use crate::checksum::PartialHash;
use crate::primitives::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// One for each block of a chunk.
pub type Hashes = Arc<[Mutex<PartialHash>]>;

/// `T` is a track, which waits here if its hash has not come yet.
pub struct HashRelay<T>(Mutex<State<T>>);

struct State<T> {
    /// By the chunk that leaves the hashes.
    entries: HashMap<ChunkId, Entry<T>>,
    is_closed: bool,
}

enum Entry<T> {
    Hash(Hashes),
    Waiting(T),
}

/// A track, with the hash that it is to go on with.
pub struct Paired<T> {
    pub track: T,
    pub hash: Hashes,
}

impl<T> HashRelay<T> {
    pub fn new() -> Self {
        Self(Mutex::new(State { entries: HashMap::new(), is_closed: false }))
    }

    /// Keeps the hashes that this chunk leaves, unless a track is waiting for them already.
    pub fn pass(&self, chunk: ChunkId, hash: Hashes) -> Option<Paired<T>> {
        let mut state = self.0.lock();
        if let Some(Entry::Waiting(track)) = state.entries.remove(&chunk) {
            return Some(Paired { track, hash });
        }
        state.entries.insert(chunk, Entry::Hash(hash));
        None
    }

    /// Keeps the track until that chunk's hashes come, unless they have come already.
    pub fn wait(&self, chunk: ChunkId, track: T) -> Option<Paired<T>> {
        let mut state = self.0.lock();
        if let Some(Entry::Hash(hash)) = state.entries.remove(&chunk) {
            return Some(Paired { track, hash });
        }
        if state.is_closed {
            // Dropping a track can end its request, which must not happen under the lock.
            drop(state);
            return None;
        }
        state.entries.insert(chunk, Entry::Waiting(track));
        None
    }

    /// Drops the tracks that wait, now and from now on.
    pub fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        let entries = std::mem::take(&mut state.entries);
        drop(state);
        drop(entries);
    }
}
