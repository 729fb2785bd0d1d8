//! One copy or fill for the GPU.

use super::hash::Hashing;
use crate::plan::{Blocks, GpuCopy, Plan};
use std::sync::Arc;

/// A plan, and how to run it.
#[derive(Clone, Copy)]
pub struct GpuJob<'a> {
    pub plan: &'a Plan,
    pub copy: GpuCopy,
    /// Of the source and of the destination; see `Pool::seams`.
    pub seams: [&'a [u64]; 2],
    /// What the plan was made of. Without them, the mirrored method is the staged one.
    pub ends: Option<[&'a Blocks<'a>; 2]>,
}

impl<'a> GpuJob<'a> {
    pub fn between(ends: [&'a Blocks<'a>; 2], plan: &'a Plan, copy: GpuCopy) -> Self {
        Self { plan, copy, seams: ends.map(|end| end.pool.seams()), ends: Some(ends) }
    }
}

/// A job between two pools, and what the GPU hashes of it.
pub struct HashedJob<'a> {
    pub job: GpuJob<'a>,
    pub ends: [&'a Blocks<'a>; 2],
    pub hashing: Option<Arc<Hashing>>,
}
