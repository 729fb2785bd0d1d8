//! Queues copies layer by layer, and counts the layers that have arrived in a signal.
//!
//! A launch must wait for a gap between the model's kernels. So if kernels make all the copies, one
//! launch takes as many layers as it can carry, and raises the signal itself.

use super::executor::Gpu;
use super::hash::{ALL_ENTRIES, ALL_LAYERS};
use super::job::{GpuJob, HashedJob};
use super::series::{Series, Target};
use super::spread::Spread;
use crate::error::Result;
use crate::plan::{Blocks, Method, Plan, Work, layer_groups};
use crate::request::Holds;
use crate::stream::{Queue, Signal};
use std::ops::Range;

pub struct LayerPasses<'a> {
    pub gpu: &'a Gpu,
    pub jobs: &'a [HashedJob<'a>],
    /// Of the job that has the most.
    pub layers: u32,
    pub layers_per_pass: u32,
    pub signal: &'a Signal,
}

/// What one pass takes of one job.
struct Share<'a> {
    job: &'a HashedJob<'a>,
    ends: [Blocks<'a>; 2],
    plan: Plan,
}

impl<'a> LayerPasses<'a> {
    /// # Safety
    /// As `Gpu::enqueue`. `holds` keeps the signal and the jobs' hashing too.
    pub unsafe fn enqueue(&self, queue: &Queue, holds: &mut Holds) -> Result<()> {
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            if self.enqueue_as_series(queue, holds)? {
                return self.hash(queue, ALL_LAYERS);
            }
            for layers in layer_groups(self.layers, self.layers_per_pass) {
                let shares: Vec<Share> = self.shares(layers.clone()).collect();
                let jobs: Vec<GpuJob> = (shares.iter())
                    .map(|it| GpuJob::between(it.ends.each_ref(), &it.plan, it.job.job.copy))
                    .collect();
                self.gpu.enqueue(queue, &jobs, Some(holds))?;
                self.hash(queue, layers.clone())?;
                self.signal.raise_on(queue, layers.end)?;
            }
        }
        Ok(())
    }

    /// False if that cannot be done, and nothing is queued.
    ///
    /// # Safety
    /// As `enqueue`.
    unsafe fn enqueue_as_series(&self, queue: &Queue, holds: &mut Holds) -> Result<bool> {
        let suits = |it: &HashedJob| {
            it.job.copy.method == Method::Kernel
                && !it.hashing.as_ref().is_some_and(|hashing| hashing.is_by_layer())
        };
        let direction = self.jobs[0].job.copy.direction;
        let target =
            Target { kernels: &self.gpu.kernels, current: &queue.current, stream: queue.stream };
        let mut series = Series::new(target, Spread::of(direction), Some(holds));
        // Within the GPU a launch has thousands of CTAs, and each would have to count for each layer.
        if direction.host_end().is_none()
            || !self.jobs.iter().all(suits)
            || !series.use_signal(self.signal)
        {
            return Ok(false);
        }
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            for layers in layer_groups(self.layers, self.layers_per_pass) {
                for Share { plan, .. } in self.shares(layers.clone()) {
                    plan.copies.iter().try_for_each(|copy| series.add(copy, plan.source))?;
                }
                series.raise(layers.end as u16)?;
            }
            series.launch().map(|()| true)
        }
    }

    fn shares(&self, layers: Range<u32>) -> impl Iterator<Item = Share<'a>> {
        self.jobs.iter().map(move |job| {
            let ends = job.ends.map(|end| end.with_layers(layers.clone()));
            Share { job, plan: Work::Copy.plan(ends.each_ref()), ends }
        })
    }

    /// Computes the digests that end with one of those layers.
    ///
    /// # Safety
    /// As `enqueue`.
    unsafe fn hash(&self, queue: &Queue, layers: Range<u32>) -> Result<()> {
        for hashing in self.jobs.iter().flat_map(|job| &job.hashing) {
            // SAFETY: the caller's contract is this call's.
            unsafe { self.gpu.hasher.enqueue(queue, hashing, ALL_ENTRIES, layers.clone()) }?;
        }
        Ok(())
    }
}
