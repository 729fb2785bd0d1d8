//! Queues copies layer by layer, and counts the layers that have arrived in a signal.
//!
//! A launch must wait for a gap between the model's kernels. So if kernels make all the copies, one
//! launch takes as many layers as it can carry, and raises the signal itself. Layers that have digests of their
//! own are hashed on a second stream, so that the link does not pause for it.

use super::copier::Copier;
use super::executor::Gpu;
use super::hash::{ALL_ENTRIES, ALL_LAYERS};
use super::job::{GpuJob, HashedJob};
use super::series::{Series, Target};
use super::spread::Spread;
use crate::error::Result;
use crate::plan::{Blocks, GpuDirection, Method, Plan, Work, layer_groups};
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
        let scheduler = &self.gpu.scheduler;
        let hashes_layers =
            self.jobs.iter().flat_map(|job| &job.hashing).any(|it| it.is_by_layer());
        let second =
            (hashes_layers && self.crosses_link()).then(|| scheduler.queue_beside(queue, holds));
        let Some(Ok(second)) = second else {
            // SAFETY: the caller's contract is these calls'.
            return unsafe {
                if !hashes_layers && self.copy_as_series(queue, self.signal, holds)? {
                    return self.hash(queue, ALL_LAYERS);
                }
                self.passes().try_for_each(|layers| {
                    Copier::with(self.gpu, queue, None, |copier| {
                        self.copy_pass(copier, layers.clone(), holds)
                    })?;
                    self.hash(queue, layers.clone())?;
                    self.signal.raise_on(queue, layers.end)
                })
            };
        };
        let is_offload = self.jobs[0].job.copy.direction == GpuDirection::DeviceToHost;
        let copied = scheduler.signal(self.layers)?;
        holds.push(Box::new(copied.clone()));
        let bytes = self.jobs.iter().map(|it| it.job.moved_bytes()).sum();
        // SAFETY: the caller's contract is these calls'. `holds` keeps `copied`, and `queue` is made to
        // wait for the second stream.
        let queued = Copier::with(self.gpu, queue, Some(bytes), |copier| unsafe {
            let is_copied = self.copy_as_series(queue, &copied, holds)?;
            self.passes().try_for_each(|layers| {
                if !is_copied {
                    self.copy_pass(copier, layers.clone(), holds)?;
                }
                // A source is hashed while it is copied, and a destination afterwards.
                if is_offload {
                    self.hash(&second, layers.clone())?;
                    if layers.end == self.layers {
                        let all = self.jobs.iter().filter_map(|job| job.hashing.as_deref());
                        self.gpu.signal_hashed(&second, all, holds)?;
                    }
                }
                if is_copied {
                    copied.await_on(&second, layers.end)?;
                } else {
                    copier.lead(&second)?;
                }
                if !is_offload {
                    self.hash(&second, layers.clone())?;
                }
                self.signal.raise_on(&second, layers.end)
            })
        });
        // After a failure too: whoever waits for `queue` must have waited for the second stream.
        queued.and(second.lead(queue))
    }

    fn passes(&self) -> impl Iterator<Item = Range<u32>> {
        layer_groups(self.layers, self.layers_per_pass)
    }

    fn crosses_link(&self) -> bool {
        self.jobs[0].job.copy.direction.host_end().is_some()
    }

    /// # Safety
    /// As `enqueue`.
    unsafe fn copy_pass(
        &self,
        copier: &mut Copier,
        layers: Range<u32>,
        holds: &mut Holds,
    ) -> Result<()> {
        let shares: Vec<Share> = self.shares(layers).collect();
        let jobs: Vec<GpuJob> =
            (shares.iter()).map(|it| it.job.job.part(it.ends.each_ref(), &it.plan)).collect();
        // SAFETY: these are parts of the caller's jobs.
        unsafe { copier.add(&jobs, Some(holds)) }
    }

    /// Makes every pass, and raises `signal` after each. False if that cannot be done, and nothing is queued.
    ///
    /// # Safety
    /// As `enqueue`, and `holds` keeps that signal.
    unsafe fn copy_as_series(
        &self,
        queue: &Queue,
        signal: &Signal,
        holds: &mut Holds,
    ) -> Result<bool> {
        let direction = self.jobs[0].job.copy.direction;
        let target =
            Target { kernels: &self.gpu.kernels, current: &queue.current, stream: queue.stream };
        let mut series = Series::new(target, Spread::of(direction), Some(holds));
        // Within the GPU a launch has thousands of CTAs, and each would have to count for each layer.
        if !self.crosses_link()
            || !self.jobs.iter().all(|it| it.job.copy.method == Method::Kernel)
            || !series.use_signal(signal)
        {
            return Ok(false);
        }
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            for layers in self.passes() {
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
