//! The job that every way of copying is given: random blocks of one pool to random blocks of another.

use super::store::Store;
use crate::api::{Layout, Pool};
use crate::baseline::Copies;
use anyhow::{Result, ensure};
use kvlift::ffi::*;
use serde::{Deserialize, Serialize};

const ROLES: u64 = 2;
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

#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub region: u64,
    pub layers: u64,
    pub blocks: u64,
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
        let choose = |seed, shuffled: bool| {
            let mut ids: Vec<u32> = (0..(POOL_PER_JOB * blocks) as u32).collect();
            if shuffled {
                fastrand::Rng::with_seed(seed).shuffle(&mut ids);
            }
            ids[..blocks as usize].to_vec()
        };
        Ok(Self {
            region,
            layers,
            blocks,
            runtime_ids: choose(1, true),
            cache_ids: choose(2, !consecutive_cache),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.blocks * self.block_bytes()
    }

    pub fn block_bytes(&self) -> u64 {
        self.layers * ROLES * self.region
    }

    pub fn ids(&self, role: Role) -> &[u32] {
        if role == Role::Cache { &self.cache_ids } else { &self.runtime_ids }
    }

    /// Where a region lies in its pool's memory, worked out without kvlift.
    fn offset(&self, role: Role, entry: usize, plane: u64) -> u64 {
        let id = u64::from(self.ids(role)[entry]);
        self.region
            * match role {
                Role::Runtime => plane * POOL_PER_JOB * self.blocks + id,
                Role::Cache | Role::UpperCache => id * self.layers * ROLES + plane,
            }
    }

    /// One copy a region, between pools that start at `bases`.
    pub fn copies(&self, roles: [Role; 2], bases: [u64; 2]) -> Copies {
        let mut copies = Copies::default();
        for entry in 0..self.blocks as usize {
            for plane in 0..self.layers * ROLES {
                let [from, to] =
                    [0, 1].map(|end| bases[end] + self.offset(roles[end], entry, plane));
                copies.push(from, to, self.region);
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
            num_blocks: (POOL_PER_JOB * self.blocks) as u32,
            num_layers: self.layers as u32,
            outer_dim: ROLES as u32,
            page_size: 1,
            inner_dim: self.region as u32,
            dtype_width_bytes: 1,
            ..Default::default()
        })?;
        // SAFETY: the caller's contract is this call's.
        unsafe { store.pool(&layout, allocations, POOL_PER_JOB * self.bytes() / allocations) }
    }
}
