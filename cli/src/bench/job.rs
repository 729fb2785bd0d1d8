//! The job that every way of copying is given: random blocks of one pool to random blocks of another.

use super::buffer::Buffer;
use crate::api::{Context, Layout, Pool};
use crate::baseline::Copies;
use crate::ends::Ends;
use crate::model::Model;
use anyhow::{Result, ensure};
use kvlift::ffi::*;
use serde::{Deserialize, Serialize};

/// Keys and values.
const ROLES: u64 = 2;
/// Tokens in a block of a model.
const PAGE_SIZE: u64 = 16;
/// Large regions get fewer layers, so that there are still this many blocks to scatter.
const FEWEST_BLOCKS: u64 = 16;
/// A pool is this many times the job, so that a random half of it is a scattered set.
pub const POOL_PER_JOB: u64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PoolKind {
    /// One allocation a layer, as vLLM keeps its cache.
    Runtime,
    /// Fully contiguous.
    Cache,
    /// The tier above a file or a peer: fully contiguous too, but with the runtime's ids.
    UpperCache,
}

/// How the two pools differ within a region.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Conversion {
    None,
    /// The cache is HND.
    HeadOrder,
    /// The runtime's pool has twice the heads, and the job takes the second half.
    RuntimeHeads,
    /// The cache has twice the heads, and the job takes the second half.
    CacheHeads,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// The bytes of one role of one layer in one block.
    pub region: u64,
    pub layers: u64,
    pub blocks: u64,
    roles: u64,
    tokens: u64,
    heads: u64,
    conversion: Conversion,
    runtime_ids: Vec<u32>,
    cache_ids: Vec<u32>,
}

impl Job {
    pub fn new(bytes: u64, region: u64, most_layers: u64, consecutive_cache: bool) -> Result<Self> {
        let most = (bytes / ROLES).min(u32::MAX.into());
        ensure!(region <= most, "--regions has {region}, but with this --size the limit is {most}");
        let layers = (bytes / (FEWEST_BLOCKS * ROLES * region)).clamp(1, most_layers);
        let blocks = bytes / (layers * ROLES * region);
        let regions = blocks * layers * ROLES;
        let limit = KVLIFT_MAX_BLOCK_COUNT as u64;
        ensure!(
            regions <= limit,
            "--regions has {region}, which cuts --size into {regions} regions; the limit is {limit}"
        );
        let mut job = Self {
            region,
            layers,
            blocks,
            roles: ROLES,
            tokens: 1,
            heads: 1,
            conversion: Conversion::None,
            runtime_ids: Vec::new(),
            cache_ids: Vec::new(),
        };
        job.choose_ids(consecutive_cache);
        Ok(job)
    }

    /// As many of a model's blocks as fit in `bytes`.
    pub fn of_model(
        bytes: u64,
        model: Model,
        conversion: Conversion,
        consecutive_cache: bool,
    ) -> Result<Self> {
        let layers = u64::from(model.shape.layers);
        let roles = u64::from(model.shape.roles);
        let heads = match conversion {
            Conversion::None | Conversion::HeadOrder => u64::from(model.shape.heads),
            Conversion::RuntimeHeads | Conversion::CacheHeads => u64::from(model.shape.heads / 2),
        };
        let region = PAGE_SIZE * heads * model.shape.head_bytes();
        let block_bytes = layers * roles * region;
        ensure!(
            bytes >= block_bytes,
            "--size is {bytes}, but a block of {} takes {block_bytes}",
            model.name
        );
        let mut job = Self {
            region,
            layers,
            blocks: bytes / block_bytes,
            roles,
            tokens: PAGE_SIZE,
            heads,
            conversion,
            runtime_ids: Vec::new(),
            cache_ids: Vec::new(),
        };
        job.choose_ids(consecutive_cache);
        Ok(job)
    }

    fn choose_ids(&mut self, consecutive_cache: bool) {
        self.runtime_ids = (0..self.pool_blocks(PoolKind::Runtime) as u32).collect();
        fastrand::Rng::with_seed(1).shuffle(&mut self.runtime_ids);
        self.runtime_ids.truncate(self.blocks as usize);

        self.cache_ids = (0..self.pool_blocks(PoolKind::Cache) as u32).collect();
        if !consecutive_cache {
            fastrand::Rng::with_seed(2).shuffle(&mut self.cache_ids);
        }
        self.cache_ids.truncate(self.blocks as usize);
    }

    pub fn bytes(&self) -> u64 {
        self.blocks * self.block_bytes()
    }

    pub fn block_bytes(&self) -> u64 {
        self.layers * self.roles * self.region
    }

    pub fn ids(&self, kind: PoolKind) -> &[u32] {
        if kind == PoolKind::Cache { &self.cache_ids } else { &self.runtime_ids }
    }

    /// The job's heads are the last of its pool's.
    pub fn heads(&self, kind: PoolKind) -> kvlift_range {
        let has_twice_the_heads = match kind {
            PoolKind::Cache => self.conversion == Conversion::CacheHeads,
            PoolKind::Runtime | PoolKind::UpperCache => self.conversion == Conversion::RuntimeHeads,
        };
        let start = if has_twice_the_heads { self.heads as u32 } else { 0 };
        kvlift_range { start, end: start + self.heads as u32 }
    }

    fn pool_region(&self, kind: PoolKind) -> u64 {
        self.region / self.heads * u64::from(self.heads(kind).end)
    }

    fn pool_blocks(&self, kind: PoolKind) -> u64 {
        POOL_PER_JOB * self.blocks * self.region / self.pool_region(kind)
    }

    fn is_hnd(&self, kind: PoolKind) -> bool {
        kind == PoolKind::Cache && self.conversion == Conversion::HeadOrder
    }

    /// Where a region lies in its pool's memory, worked out without kvlift.
    fn region_offset(&self, kind: PoolKind, entry: usize, plane: u64) -> u64 {
        let id = u64::from(self.ids(kind)[entry]);
        let index = match kind {
            PoolKind::Runtime => plane * self.pool_blocks(kind) + id,
            PoolKind::Cache | PoolKind::UpperCache => id * self.layers * self.roles + plane,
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

    /// # Safety
    /// The pool is not used after the buffer is dropped.
    pub unsafe fn pool(&self, context: &Context, kind: PoolKind, buffer: &Buffer) -> Result<Pool> {
        let by_layer = kind == PoolKind::Runtime;
        let layout = Layout::new(&kvlift_layout_config {
            kind: if by_layer {
                KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST
            } else {
                KVLIFT_LAYOUT_FULLY_CONTIGUOUS
            },
            num_blocks: self.pool_blocks(kind) as u32,
            num_layers: self.layers as u32,
            outer_dim: self.roles as u32,
            page_size: self.tokens as u32,
            inner_dim: (self.pool_region(kind) / self.tokens) as u32,
            num_heads: self.heads(kind).end,
            head_order: if self.is_hnd(kind) {
                KVLIFT_HEAD_ORDER_HND
            } else {
                KVLIFT_HEAD_ORDER_NHD
            },
            dtype_width_bytes: 1,
            ..Default::default()
        })?;
        let allocations = if by_layer { self.layers } else { 1 };
        let allocation_bytes = POOL_PER_JOB * self.bytes() / allocations;
        // SAFETY: the caller's contract is this call's.
        unsafe { buffer.pool(context, &layout, allocations, allocation_bytes) }
    }
}
