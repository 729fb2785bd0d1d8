//! What a job comes to as plain copies, worked out without kvlift.

use super::definition::{CHUNK_BLOCKS, CacheOrder, Conversion, Job, PoolKind};
use crate::baseline::Copies;
use crate::ends::Ends;

impl Job {
    /// Where a region lies in its pool's memory.
    fn region_offset(&self, kind: PoolKind, entry: usize, plane: u64) -> u64 {
        let id = |entry: usize| u64::from(self.ids(kind)[entry]);
        let index = match self.order(kind) {
            CacheOrder::LayerFirst => plane * self.pool_blocks(kind) + id(entry),
            CacheOrder::BlockFirst => id(entry) * self.layers * self.roles + plane,
            CacheOrder::Chunks => {
                let chunk = id(entry / CHUNK_BLOCKS as usize);
                let (layer, role) = (plane / self.roles, plane % self.roles);
                let first = ((chunk * self.roles + role) * self.layers + layer) * CHUNK_BLOCKS;
                first + entry as u64 % CHUNK_BLOCKS
            }
        };
        index * self.pool_region(kind)
    }

    /// Where a cell, which is one head of one token, stands among those of the pool's region.
    fn cell_index(&self, kind: PoolKind, cell: u64) -> u64 {
        let heads = self.heads(kind);
        let token = cell / self.heads;
        let head = cell % self.heads + u64::from(heads.start);
        if self.is_hnd(kind) {
            head * self.tokens + token
        } else {
            token * u64::from(heads.end) + head
        }
    }

    /// One copy a region, or with a conversion one a cell, between pools that start at `bases`.
    pub fn copies(&self, kinds: Ends<PoolKind>, bases: Ends<u64>) -> Copies {
        let cells = if self.conversion == Conversion::None { 1 } else { self.tokens * self.heads };
        let size = self.region / cells;
        let mut copies = Copies::default();
        for entry in 0..self.blocks as usize {
            for plane in 0..self.layers * self.roles {
                let src_region = bases.src + self.region_offset(kinds.src, entry, plane);
                let dst_region = bases.dst + self.region_offset(kinds.dst, entry, plane);
                for cell in 0..cells {
                    let from = src_region + self.cell_index(kinds.src, cell) * size;
                    let to = dst_region + self.cell_index(kinds.dst, cell) * size;
                    copies.push(from, to, size);
                }
            }
        }
        copies
    }

    /// One copy a block, between fully contiguous pools.
    pub fn block_copies(&self, kinds: Ends<PoolKind>, bases: Ends<u64>) -> Copies {
        let mut copies = Copies::default();
        for entry in 0..self.blocks as usize {
            let from = bases.src + self.region_offset(kinds.src, entry, 0);
            let to = bases.dst + self.region_offset(kinds.dst, entry, 0);
            copies.push(from, to, self.block_bytes());
        }
        copies
    }
}
