//! Queues a copy between the GPU and memory that it can reach, with the GPU's hashing of it.
//!
//! A long copy across the link leaves the SMs idle, so most of the hashing runs beside it on a second
//! stream: all of a source, or as much of a destination as has arrived.

use super::Blocks;
use super::gpu::{Gpu, GpuJob, Hashing};
use super::plan::{Placed, Plan};
use super::request::Holds;
use super::route::Link;
use super::timeline::{Kind, Order, Queue, WaitsFor};
use crate::error::Result;
use crate::layout::Selection;
use crate::sys::priority::Priority;
use std::ops::Range;

/// Below this many slots of staging, a second stream costs about what it saves.
const LONG_COPY: u64 = 4;
/// The link takes longer over one of this many parts than hashing the others does.
const PARTS: u64 = 8;

/// Where the second stream starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fork {
    /// The selected tokens that are copied before.
    tokens: u64,
    /// It hashes the entries of the device's id list that come before this one.
    pub entry: usize,
}

impl Fork {
    pub fn choose(link: Link, dst: &Selection, bytes: u64, slot_bytes: u64) -> Option<Self> {
        let page = u64::from(dst.layout.tokens);
        let entry = (dst.tokens.end - dst.token_count().div_ceil(PARTS)) / page;
        match link {
            _ if bytes < LONG_COPY * slot_bytes => None,
            Link::DeviceToHost => Some(Self { tokens: 0, entry: usize::MAX }),
            Link::HostToDevice if entry * page > dst.tokens.start => {
                Some(Self { tokens: entry * page - dst.tokens.start, entry: entry as usize })
            }
            _ => None,
        }
    }
}

/// # Safety
/// As `Gpu::enqueue`, for a job between these ends. `hashing` is of the end on the device, was prepared
/// for this fork, and is kept with `holds`.
pub unsafe fn enqueue(
    (gpu, queue): (&Gpu, &Queue),
    (job, ends): (&GpuJob, [&Blocks; 2]),
    (hashing, fork): (&Hashing, Option<Fork>),
    holds: &mut Holds,
) -> Result<()> {
    // SAFETY: the caller vouches for the blocks, and `queue` is made to wait for the second stream.
    let hash = |queue: &Queue, entries: Range<usize>| unsafe {
        gpu.hasher.enqueue(queue, hashing, entries)
    };
    let all = ends[0].selection.token_count();
    let copy = |tokens: Range<u64>, holds: &mut Holds| {
        let part = (tokens != (0..all)).then(|| {
            let selections = ends.map(|end| end.selection.narrowed(tokens.clone()));
            let [src, dst] = [0, 1]
                .map(|end| Placed { selection: &selections[end], bases: ends[end].pool.bases() });
            Plan::new(src, dst, None)
        });
        // SAFETY: this is the caller's job, or a part of it.
        unsafe {
            gpu.enqueue(queue, &GpuJob { plan: part.as_ref().unwrap_or(job.plan), ..*job }, holds)
        }
    };
    let Some(Fork { tokens, entry }) = fork else {
        return copy(0..all, holds).and_then(|()| hash(queue, 0..usize::MAX));
    };
    if tokens > 0 {
        copy(0..tokens, holds)?;
    }
    let kind =
        Kind { link: Link::DeviceToDevice, priority: Priority::Normal, waits_for: WaitsFor::Link };
    let second = gpu.timeline.queue_for(Order::After(queue.stream), kind, holds);
    copy(tokens..all, holds)?;
    let Ok(second) = second else { return hash(queue, 0..usize::MAX) };
    let hashed = hash(&second, 0..entry).and_then(|()| hash(queue, entry..usize::MAX));
    hashed.and(second.lead(queue))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::layout::{Dimensions, Dtype, Layout, Plane, PlaneShape, Ranges};

    #[test]
    fn a_load_forks_between_two_blocks_with_an_eighth_or_more_to_go() {
        let dimensions =
            Dimensions { num_blocks: 1, num_layers: 1, num_roles: 1, page_size: 4, num_heads: 1 };
        let shape = PlaneShape {
            cell: 1,
            block_stride: 4,
            token_stride: 1,
            head_stride: 0,
            tokens_per_cell: 1,
        };
        let plane = Plane { allocation: 0, offset: 0, shape, dtype: Dtype::Unnamed };
        let layout = Layout::from_planes(dimensions, vec![plane], None, 1).unwrap();
        let fork = |tokens, bytes| {
            let dst = layout
                .select("dst", &[0; 20], &Ranges { tokens: Some(tokens), ..Default::default() })
                .unwrap();
            Fork::choose(Link::HostToDevice, &dst, bytes, 10).map(|fork| (fork.tokens, fork.entry))
        };
        assert_eq!([fork(0..64, 40), fork(0..64, 39)], [Some((56, 14)), None]);
        assert_eq!([fork(7..10, 40), fork(8..12, 40), fork(5..5, 40)], [Some((1, 2)), None, None]);
    }
}
