//! A set of block ids that costs a step per id, however many blocks the pool has.

use super::selection::SKIPPED;
use std::collections::HashSet;

/// A bitmap if clearing one costs no more than inserting the ids does, and otherwise a hash set.
pub enum IdSet {
    Dense { words: Vec<u64>, len: usize },
    Sparse(HashSet<u32>),
}

impl IdSet {
    /// It leaves out `SKIPPED`.
    pub fn of(blocks: u32, ids: &[u32]) -> Self {
        let present = ids.iter().copied().filter(|id| *id != SKIPPED);
        let count = blocks.div_ceil(64) as usize;
        if count > 64 * (ids.len() + 1) {
            return Self::Sparse(present.collect());
        }
        let mut words = vec![0u64; count];
        let mut len = 0;
        for id in present {
            let word = &mut words[id as usize / 64];
            len += (!*word >> (id % 64) & 1) as usize;
            *word |= 1 << (id % 64);
        }
        Self::Dense { words, len }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Dense { len, .. } => *len,
            Self::Sparse(ids) => ids.len(),
        }
    }

    /// `id` may be past the end, since it can come from a larger pool over the same memory.
    pub fn contains(&self, id: u32) -> bool {
        match self {
            Self::Dense { words, .. } => {
                words.get(id as usize / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
            }
            Self::Sparse(ids) => ids.contains(&id),
        }
    }
}
