//! Runs the copies of an operation that go one way on the GPU, with no host thread's help.

use super::by_layer::LayerPasses;
use super::executor::Gpu;
use super::hash::{ALL_ENTRIES, ALL_LAYERS, Hashing};
use super::job::{GpuJob, HashedJob};
use super::verified::VerifiedCopy;
use crate::error::Result;
use crate::plan::GpuDirection;
use crate::request::{Finalizer, Holds, Request};
use crate::stream::{Arrivals, Queue, Turn, WaitsFor};
use std::sync::Arc;

pub struct GpuOperation<'a> {
    pub gpu: &'a Gpu,
    pub turn: Turn<'a>,
    /// Keeps the pools and the GPU.
    pub holds: Holds,
    pub finalizer: Option<Finalizer>,
}

impl GpuOperation<'_> {
    /// On an error nothing is running.
    ///
    /// # Safety
    /// There is at least one job. Each has the validated plan between its ends, whose storage is as their
    /// one direction says. Until the request ends, nothing that is not ordered with it writes a source or
    /// touches a destination.
    pub unsafe fn copy(self, jobs: &[HashedJob]) -> Result<Arc<Request>> {
        let gpu = self.gpu;
        // SAFETY: the caller vouches for the jobs, and `run` keeps the holds and the hashing.
        self.run(jobs[0].job.copy.direction, jobs, |queue, holds| unsafe {
            let mut together: Vec<GpuJob> = Vec::with_capacity(jobs.len());
            for HashedJob { job, ends, hashing } in jobs {
                match hashing.as_deref().and_then(|hashing| Some((hashing, hashing.fork?))) {
                    Some((hashing, fork)) => {
                        VerifiedCopy { gpu, job: *job, ends: *ends, hashing, fork }
                            .enqueue(queue, holds)?
                    }
                    None => together.push(*job),
                }
            }
            gpu.enqueue(queue, &together, Some(holds))?;
            let mut rest = jobs.iter().flat_map(|job| &job.hashing).filter(|it| it.fork.is_none());
            rest.try_for_each(|hashing| gpu.hasher.enqueue(queue, hashing, ALL_ENTRIES, ALL_LAYERS))
        })
    }

    /// As `copy`, a pass of that many layers at a time.
    ///
    /// # Safety
    /// As `copy`.
    pub unsafe fn copy_by_layer(
        self,
        jobs: &[HashedJob],
        layers_per_pass: u32,
    ) -> Result<(Arc<Request>, Arrivals)> {
        let gpu = self.gpu;
        let layers = jobs.iter().map(|job| job.ends[0].selection.layers.len() as u32).max();
        let layers = layers.unwrap_or(0).max(1);
        let signal = gpu.scheduler.signal(layers)?;
        let passes = LayerPasses { gpu, jobs, layers, layers_per_pass, signal: &signal };
        let request = self.run(jobs[0].job.copy.direction, jobs, |queue, holds| {
            holds.push(Box::new(signal.clone()));
            // SAFETY: the caller vouches for the jobs, and `run` keeps the holds and the hashing.
            unsafe { passes.enqueue(queue, holds) }
        })?;
        Ok((request, Arrivals::OnStream { signal, layers }))
    }

    /// On an error nothing is running.
    ///
    /// # Safety
    /// The hashing is of blocks in device memory, which nothing writes until the request ends.
    pub unsafe fn checksum(mut self, hashing: Arc<Hashing>) -> Result<Arc<Request>> {
        let hasher = &self.gpu.hasher;
        self.holds.push(Box::new(hashing.clone()));
        self.run(GpuDirection::DeviceToDevice, &[], |queue, _| {
            // SAFETY: the caller vouches for the blocks, and `run` keeps the holds.
            unsafe { hasher.enqueue(queue, &hashing, ALL_ENTRIES, ALL_LAYERS) }
        })
    }

    /// Finds the stream, has `enqueue` fill it, and makes the request that ends with that work.
    fn run(
        self,
        direction: GpuDirection,
        jobs: &[HashedJob],
        enqueue: impl FnOnce(&Queue, &mut Holds) -> Result<()>,
    ) -> Result<Arc<Request>> {
        let Self { gpu, turn, mut holds, finalizer } = self;
        for hashing in jobs.iter().flat_map(|job| &job.hashing) {
            holds.push(Box::new(hashing.clone()));
        }
        let scheduler = &gpu.scheduler;
        let class = turn.class(direction, WaitsFor::Nothing);
        let queue = scheduler.queue_for(turn.order, class, &mut holds)?;
        let held = turn.hold_back(scheduler, &queue, &mut holds);
        let queued = held.and_then(|()| enqueue(&queue, &mut holds));
        queue.close_with(queued, holds, finalizer)
    }
}
