//! Queues a plan whose ends the GPU can reach, by the method that its route chose.

use super::hash::Hasher;
use super::job::GpuJob;
use super::launch::{Kernels, Spread};
use super::{copy_engine, staged};
use crate::error::Result;
use crate::plan::{GpuCopy, GpuDirection, GpuMethod, Method, MethodChooser};
use crate::request::Holds;
use crate::staging::DeviceLanes;
use crate::stream::{Queue, Scheduler};
use std::sync::Arc;

pub struct Gpu {
    pub scheduler: Arc<Scheduler>,
    pub hasher: Hasher,
    kernels: Kernels,
    lanes: Arc<DeviceLanes>,
}

impl Gpu {
    /// Loads every kernel now: a load at first use could wait for a held stream.
    pub fn new(scheduler: Arc<Scheduler>, lanes: Arc<DeviceLanes>) -> Result<Self> {
        Ok(Self {
            hasher: Hasher::load(scheduler.clone())?,
            kernels: Kernels::load(scheduler.clone())?,
            lanes,
            scheduler,
        })
    }

    /// For copies that have no route of ours, as when a peer's chunk is packed on a stream of our own.
    pub fn method_chooser(&self) -> MethodChooser {
        MethodChooser {
            wanted: GpuMethod::Automatic,
            batch_copy: self.scheduler.device.has_batch_copy(),
            staging_slot_bytes: self.lanes.slot_bytes,
        }
    }

    /// # Safety
    /// The plan's ranges are device or pinned memory, as the direction says, and no destination
    /// overlaps another range. They, `self` and `holds` are kept until the stream has run what this queues.
    pub unsafe fn enqueue(&self, queue: &Queue, job: &GpuJob, holds: &mut Holds) -> Result<()> {
        let GpuCopy { direction, method } = job.copy;
        if method == Method::CopyEngine {
            // SAFETY: the caller's contract covers this call's.
            return unsafe {
                copy_engine::enqueue(&queue.current, queue.stream, &job.plan.copies, job.seams)
            };
        }
        // With no lane to be had, the kernel crosses the link by itself.
        if method == Method::Staged
            && job.may_allocate
            && let Some(lane) = self.lanes.claim(&self.scheduler.device, queue.stream_id)
        {
            // SAFETY: the caller's contract covers the plan, and the lane goes into `holds`.
            let queued = unsafe { staged::enqueue(queue, &self.kernels, &lane, job, holds) };
            holds.push(Box::new(lane.in_flight()));
            return queued;
        }
        let spread =
            if direction == GpuDirection::DeviceToDevice { Spread::Wide } else { Spread::Narrow };
        for copy in &job.plan.copies {
            let holds = job.may_allocate.then_some(&mut *holds);
            // SAFETY: the caller's contract covers this call's.
            unsafe {
                self.kernels.enqueue(
                    &queue.current,
                    queue.stream,
                    copy,
                    job.plan.source,
                    spread,
                    holds,
                )
            }?;
        }
        Ok(())
    }
}
