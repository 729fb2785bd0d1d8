//! The job that every way of copying is given: random blocks of one pool to random blocks of another.

use super::store::Store;
use crate::api::{Layout, Pool};
use crate::baseline::Copies;
use crate::model::Model;
use anyhow::{Result, ensure};
use kvlift::ffi::*;
use serde::{Deserialize, Serialize};

const ROLES: u64 = 2;
/// Tokens in a block of a model.
const PAGE: u64 = 16;
/// Large regions get fewer layers, so that there are still this many blocks to scatter.
const FEWEST_BLOCKS: u64 = 16;
/// A pool is this many times the job, so that a random half of it is a scattered set.
pub const POOL_PER_JOB: u64 = 2;

/// The runtime's pool has one buffer a layer, as vLLM's does; the cache's is fully contiguous.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Runtime,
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
    /// The cache has.
    CacheHeads,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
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
        let (regions, limit) = (blocks * layers * ROLES, KVLIFT_MAX_BLOCK_COUNT as u64);
        ensure!(
            regions <= limit,
            "--regions has {region}, which cuts --size into {regions} regions; the limit is {limit}"
        );
        Ok(Self::of_shape(
            region,
            [blocks, layers, ROLES, 1, 1],
            Conversion::None,
            consecutive_cache,
        ))
    }

    /// As many of a model's blocks as fit in `bytes`.
    pub fn of_model(
        bytes: u64,
        model: Model,
        conversion: Conversion,
        consecutive_cache: bool,
    ) -> Result<Self> {
        let halved = matches!(conversion, Conversion::RuntimeHeads | Conversion::CacheHeads);
        let shape = model.shape;
        let [layers, roles, heads] =
            [shape.layers, shape.roles, shape.heads >> u32::from(halved)].map(u64::from);
        let region = PAGE * heads * shape.head_bytes();
        let (name, block) = (model.name, layers * roles * region);
        ensure!(bytes >= block, "--size is {bytes}, but a block of {name} takes {block}");
        Ok(Self::of_shape(
            region,
            [bytes / block, layers, roles, PAGE, heads],
            conversion,
            consecutive_cache,
        ))
    }

    fn of_shape(
        region: u64,
        [blocks, layers, roles, tokens, heads]: [u64; 5],
        conversion: Conversion,
        consecutive_cache: bool,
    ) -> Self {
        let (runtime_ids, cache_ids) = Default::default();
        let job = Self {
            region,
            layers,
            blocks,
            roles,
            tokens,
            heads,
            conversion,
            runtime_ids,
            cache_ids,
        };
        let choose = |role, seed, shuffled: bool| {
            let mut ids: Vec<u32> = (0..job.pool_blocks(role) as u32).collect();
            if shuffled {
                fastrand::Rng::with_seed(seed).shuffle(&mut ids);
            }
            ids[..blocks as usize].to_vec()
        };
        let (runtime_ids, cache_ids) =
            (choose(Role::Runtime, 1, true), choose(Role::Cache, 2, !consecutive_cache));
        Self { runtime_ids, cache_ids, ..job }
    }

    pub fn bytes(&self) -> u64 {
        self.blocks * self.block_bytes()
    }

    pub fn block_bytes(&self) -> u64 {
        self.layers * self.roles * self.region
    }

    pub fn ids(&self, role: Role) -> &[u32] {
        if role == Role::Cache { &self.cache_ids } else { &self.runtime_ids }
    }

    /// The job's heads are the last of its pool's.
    pub fn heads(&self, role: Role) -> kvlift_range {
        let wide =
            if role == Role::Cache { Conversion::CacheHeads } else { Conversion::RuntimeHeads };
        let start = if self.conversion == wide { self.heads as u32 } else { 0 };
        kvlift_range { start, end: start + self.heads as u32 }
    }

    fn pool_region(&self, role: Role) -> u64 {
        self.region / self.heads * u64::from(self.heads(role).end)
    }

    fn pool_blocks(&self, role: Role) -> u64 {
        POOL_PER_JOB * self.blocks * self.region / self.pool_region(role)
    }

    fn is_hnd(&self, role: Role) -> bool {
        role == Role::Cache && self.conversion == Conversion::HeadOrder
    }

    /// Where a region lies in its pool's memory, worked out without kvlift.
    fn offset(&self, role: Role, entry: usize, plane: u64) -> u64 {
        let id = u64::from(self.ids(role)[entry]);
        self.pool_region(role)
            * match role {
                Role::Runtime => plane * self.pool_blocks(role) + id,
                Role::Cache | Role::UpperCache => id * self.layers * self.roles + plane,
            }
    }

    /// Where the job's cell of that number stands among its region's.
    fn place(&self, role: Role, cell: u64) -> u64 {
        let heads = self.heads(role);
        let (token, head) = (cell / self.heads, cell % self.heads + u64::from(heads.start));
        if self.is_hnd(role) {
            head * self.tokens + token
        } else {
            token * u64::from(heads.end) + head
        }
    }

    /// One copy a region, or with a conversion one a cell, between pools that start at `bases`.
    pub fn copies(&self, roles: [Role; 2], bases: [u64; 2]) -> Copies {
        let cells = if self.conversion == Conversion::None { 1 } else { self.tokens * self.heads };
        let (mut copies, size) = (Copies::default(), self.region / cells);
        for entry in 0..self.blocks as usize {
            for plane in 0..self.layers * self.roles {
                let starts = [0, 1].map(|end| bases[end] + self.offset(roles[end], entry, plane));
                for cell in 0..cells {
                    let [from, to] =
                        [0, 1].map(|end| starts[end] + self.place(roles[end], cell) * size);
                    copies.push(from, to, size);
                }
            }
        }
        copies
    }

    /// One copy a block, between fully contiguous pools.
    pub fn block_copies(&self, roles: [Role; 2], bases: [u64; 2]) -> Copies {
        let mut copies = Copies::default();
        for entry in 0..self.blocks as usize {
            let [from, to] = [0, 1].map(|end| bases[end] + self.offset(roles[end], entry, 0));
            copies.push(from, to, self.block_bytes());
        }
        copies
    }

    /// # Safety
    /// The pool is not used after the store is dropped.
    pub unsafe fn pool(&self, role: Role, store: &Store) -> Result<Pool> {
        let (kind, allocations) = match role {
            Role::Runtime => (KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST, self.layers),
            Role::Cache | Role::UpperCache => (KVLIFT_LAYOUT_FULLY_CONTIGUOUS, 1),
        };
        let layout = Layout::new(&kvlift_layout_config {
            kind,
            num_blocks: self.pool_blocks(role) as u32,
            num_layers: self.layers as u32,
            outer_dim: self.roles as u32,
            page_size: self.tokens as u32,
            inner_dim: (self.pool_region(role) / self.tokens) as u32,
            num_heads: self.heads(role).end,
            head_order: if self.is_hnd(role) {
                KVLIFT_HEAD_ORDER_HND
            } else {
                KVLIFT_HEAD_ORDER_NHD
            },
            dtype_width_bytes: 1,
            ..Default::default()
        })?;
        // SAFETY: the caller's contract is this call's.
        unsafe { store.pool(&layout, allocations, POOL_PER_JOB * self.bytes() / allocations) }
    }
}
