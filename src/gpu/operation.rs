//! Runs a whole operation on the GPU, with no host thread's help.

use super::executor::Gpu;
use super::hash::{ALL_ENTRIES, Hashing};
use super::job::GpuJob;
use super::verified::VerifiedCopy;
use crate::error::Result;
use crate::plan::{Blocks, GpuCopy, GpuDigests, GpuDirection, Plan};
use crate::request::{BlockResults, Holds, Request, Verification};
use crate::stream::{Order, Queue, WaitsFor, WorkClass};
use crate::sync::Priority;
use std::sync::Arc;

pub struct GpuOperation<'a> {
    pub gpu: &'a Gpu,
    pub ends: [&'a Blocks<'a>; 2],
    pub order: Order,
    pub priority: Priority,
    /// Present if the GPU hashes.
    pub digests: Option<GpuDigests>,
    pub verification: Verification,
    /// Keeps the pools and the GPU.
    pub holds: Holds,
}

impl<'a> GpuOperation<'a> {
    /// On an error nothing is running.
    ///
    /// # Safety
    /// The plan is a validated one between the ends, whose storage is as `copy` says. Until the request
    /// ends, nothing that is not ordered with it writes its source or touches its destination.
    pub unsafe fn copy(self, plan: &'a Plan, copy: GpuCopy) -> Result<Arc<Request>> {
        let Self { gpu, ends, .. } = self;
        let job =
            GpuJob { plan, copy, seams: ends.map(|end| end.pool.seams()), may_allocate: true };
        // SAFETY: the caller vouches for the job, and `run` keeps the holds and the hashing.
        self.run(copy.direction, |queue, hashing, holds| unsafe {
            match hashing {
                Some(hashing) => VerifiedCopy { gpu, job, ends, hashing }.enqueue(queue, holds),
                None => gpu.enqueue(queue, &job, holds),
            }
        })
    }

    /// On an error nothing is running.
    ///
    /// # Safety
    /// The digests are of blocks in device memory, which nothing writes until the request ends.
    pub unsafe fn checksum(self) -> Result<Arc<Request>> {
        let hasher = &self.gpu.hasher;
        self.run(GpuDirection::DeviceToDevice, |queue, hashing, _| {
            let hashing = hashing.expect("a checksum on the GPU has digests");
            // SAFETY: the caller vouches for the blocks, and `run` keeps the holds and the hashing.
            unsafe { hasher.enqueue(queue, hashing, ALL_ENTRIES) }
        })
    }

    /// Finds the stream, has `enqueue` fill it, and makes the request that ends with that work.
    fn run(
        self,
        direction: GpuDirection,
        enqueue: impl FnOnce(&Queue, Option<&Hashing>, &mut Holds) -> Result<()>,
    ) -> Result<Arc<Request>> {
        let Self { gpu, ends, order, priority, digests, verification, mut holds } = self;
        let hashing = digests.map(|digests| gpu.hasher.prepare(digests)).transpose()?;
        let class = WorkClass { direction, priority, waits_for: WaitsFor::Nothing };
        let queue = gpu.scheduler.queue_for(order, class, &mut holds)?;
        let queued = enqueue(&queue, hashing.as_deref(), &mut holds);
        let Some(hashing) = hashing else { return queue.close(queued, holds) };
        holds.push(Box::new(hashing.clone()));
        let count = ends[verification.end as usize].selection.ids.len();
        let results = BlockResults::new(count, verification, Some(hashing.into_reader()));
        queue.close_with(queued, holds, Some(results.into_finalizer()))
    }
}
