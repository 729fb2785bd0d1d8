//! One copy or fill for the GPU.

use super::hash::Hashing;
use super::unfit::UnfitFlags;
use crate::memory::PackedPool;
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
    /// For a job that packs, if anybody asks which blocks do not fit.
    pub unfit: Option<&'a Arc<UnfitFlags>>,
}

impl<'a> GpuJob<'a> {
    pub fn between(ends: [&'a Blocks<'a>; 2], plan: &'a Plan, copy: GpuCopy) -> Self {
        Self { plan, copy, seams: ends.map(|end| end.pool.seams()), ends: Some(ends), unfit: None }
    }

    /// For a plan that has no ends.
    pub fn of_plan(plan: &'a Plan, copy: GpuCopy, seams: [&'a [u64]; 2]) -> Self {
        Self { plan, copy, seams, ends: None, unfit: None }
    }

    /// Those that cross the link, if it does.
    pub fn moved_bytes(&self) -> u64 {
        let kept_bytes = |end: &Blocks| {
            let PackedPool { format, .. } = end.pool.packed()?;
            Some(end.selection.ids.len() as u64 * format.packed_bytes(end.selection.layers.clone()))
        };
        self.ends.into_iter().flatten().find_map(kept_bytes).unwrap_or_else(|| self.plan.bytes())
    }

    /// The same job for some of its bytes.
    pub fn part(&self, ends: [&'a Blocks<'a>; 2], plan: &'a Plan) -> Self {
        Self { plan, ends: Some(ends), ..*self }
    }
}

/// A job between two pools, and what the GPU hashes of it.
pub struct HashedJob<'a> {
    pub job: GpuJob<'a>,
    pub ends: [&'a Blocks<'a>; 2],
    pub hashing: Option<Arc<Hashing>>,
}
