//! Runs a plan whose ends the GPU can reach: device or pinned memory. Every CUDA call is made at
//! submit, on the caller's thread.

mod copy_engine;
mod divisor;
mod hash;
mod lanes;
mod launch;
mod staged;

pub use hash::{Hasher, Hashing};

use super::plan::Plan;
use super::request::Holds;
use super::route::{Abilities, Link, Method};
use super::timeline::{Queue, Timeline};
use crate::error::Result;
use crate::log::Log;
use crate::sys::cuda::Stream;
use lanes::Lanes;
use launch::{Kernels, Spread};
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub struct Gpu {
    pub timeline: Arc<Timeline>,
    pub hasher: Hasher,
    pub log: Arc<Log>,
    kernels: Kernels,
    lanes: Lanes,
}

/// A plan, and how to run it.
pub struct GpuJob<'a> {
    pub plan: &'a Plan,
    pub link: Link,
    pub method: Method,
    /// Of the source and of the destination; see `Pool::seams`.
    pub seams: [&'a [u64]; 2],
    /// Otherwise it uses no staging or table, since making one can wait for another thread's stream.
    pub may_allocate: bool,
}

impl Gpu {
    /// Loads every kernel now: a load at first use could wait for a held stream.
    pub fn new(
        timeline: Arc<Timeline>,
        lanes: usize,
        staging_slot_bytes: u64,
        log: Arc<Log>,
    ) -> Result<Self> {
        let device = &timeline.device;
        Ok(Self {
            hasher: Hasher::load(timeline.clone())?,
            kernels: Kernels::load(timeline.clone())?,
            lanes: Lanes::new(device.clone(), lanes, staging_slot_bytes, log.clone()),
            log,
            timeline,
        })
    }

    pub fn abilities(&self, stream: Option<Stream>) -> Abilities {
        let batch_copy =
            self.timeline.device.has_batch_copy() && !stream.is_some_and(Stream::is_legacy);
        Abilities { batch_copy, staging_slot_bytes: self.lanes.slot_bytes, ..Default::default() }
    }

    pub fn staging_used(&self) -> u64 {
        self.lanes.allocated_bytes.load(Ordering::Relaxed)
    }

    /// # Safety
    /// The plan's ranges are device or pinned memory, as the link says, and no destination overlaps
    /// another range. They, `self` and `holds` are kept until the stream has run what this queues.
    pub unsafe fn enqueue(&self, queue: &Queue, job: &GpuJob, holds: &mut Holds) -> Result<()> {
        let (current, copies) = (&queue.current, &job.plan.copies);
        if job.method == Method::CopyEngine {
            // SAFETY: the caller's contract covers this call's.
            return unsafe { copy_engine::enqueue(current, queue.stream, copies, job.seams) };
        }
        // With no lane to be had, the kernel crosses the link by itself.
        if job.method == Method::Staged
            && job.may_allocate
            && let Some(lane) = self.lanes.claim(queue.stream_id)
        {
            // SAFETY: the caller's contract covers the plan, and the lane goes into `holds`.
            let queued = unsafe { staged::enqueue(queue, &self.kernels, &lane, job, holds) };
            holds.push(Box::new(lane.tenancy()));
            return queued;
        }
        let spread = if job.link == Link::DeviceToDevice { Spread::Wide } else { Spread::Narrow };
        // SAFETY: the caller's contract covers this call's.
        copies.iter().try_for_each(|copy| unsafe {
            self.kernels.enqueue(
                current,
                queue.stream,
                copy,
                job.plan.source,
                spread,
                job.may_allocate.then_some(holds),
            )
        })
    }
}
