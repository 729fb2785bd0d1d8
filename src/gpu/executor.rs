//! Queues plans whose ends the GPU can reach, by the methods that their routes chose.

use super::copy_engine::EngineCopies;
use super::hash::Hasher;
use super::job::GpuJob;
use super::kernels::Kernels;
use super::packed::{PackedCopy, PackedJob};
use super::series::{Series, Target};
use super::spread::Spread;
use super::staged;
use crate::error::Result;
use crate::plan::{GpuMethod, Method, MethodChooser, join_alike};
use crate::request::Holds;
use crate::staging::DeviceLanes;
use crate::stream::{Queue, Scheduler};
use std::sync::Arc;

pub struct Gpu {
    pub scheduler: Arc<Scheduler>,
    pub hasher: Hasher,
    pub(super) kernels: Kernels,
    lanes: Arc<DeviceLanes>,
}

impl Gpu {
    /// Loads every kernel and makes its graphs now: at first use, either could wait for a held stream.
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

    /// The jobs have one direction and one kind of source. Those of one method share their calls, launches and staging.
    ///
    /// With no `holds` it uses no staging or table, since making one can wait for another thread's stream.
    /// Packed jobs need them.
    ///
    /// # Safety
    /// The plans' ranges are device or pinned memory, as the direction says, and no destination
    /// overlaps another range. They, `self` and `holds` are kept until the stream has run what this queues.
    pub unsafe fn enqueue<'a>(
        &self,
        queue: &Queue,
        jobs: &[GpuJob<'a>],
        mut holds: Option<&mut Holds>,
    ) -> Result<()> {
        let of = |methods: &'static [Method]| {
            jobs.iter().filter(move |job| methods.contains(&job.copy.method))
        };
        let mut engine = EngineCopies::new(&queue.current, queue.stream);
        for job in of(&[Method::CopyEngine]) {
            // SAFETY: the caller's contract covers this call's.
            job.plan.copies.iter().try_for_each(|copy| unsafe { engine.add(copy, job.seams) })?;
        }
        // SAFETY: the caller's contract covers this call's.
        unsafe { engine.send() }?;

        let ends_of = |job: &GpuJob<'a>| job.ends.expect("a packed job has its ends");
        let packed: Vec<_> = (of(&[Method::Packed]))
            .map(|job| (PackedCopy::new(ends_of(job), job.unfit.cloned()), ends_of(job)))
            .collect();
        if !packed.is_empty() {
            let holds = holds.as_mut().expect("packed jobs come with holds");
            let jobs: Vec<_> = packed.iter().map(|(copy, ends)| copy.whole(*ends)).collect();
            // SAFETY: the caller's contract covers this call's.
            unsafe { self.enqueue_packed(queue, &jobs, holds) }?;
        }

        // With no lane to be had, the kernel crosses the link by itself.
        let mut by_kernel: &[Method] = &[Method::Kernel, Method::Staged, Method::Mirrored];
        let staged: Vec<&GpuJob> = of(&[Method::Staged, Method::Mirrored]).collect();
        if !staged.is_empty()
            && let Some(holds) = &mut holds
            && let Some(lane) = self.lanes.claim(&self.scheduler.device, queue.stream_id)
        {
            holds.push(Box::new(lane.in_flight()));
            let host_end = staged[0].copy.direction.host_end().expect("staging is for the link");
            let size = (host_end, staged.iter().map(|job| job.plan.bytes()).sum());
            // SAFETY: the caller's contract covers the plans, and `holds` keeps the lane.
            unsafe {
                staged::enqueue(queue, &self.kernels, &lane, size, holds, |slots| {
                    staged.iter().try_for_each(|job| slots.add(job))
                })
            }?;
            by_kernel = &[Method::Kernel];
        }

        let Some(first) = of(by_kernel).next() else { return Ok(()) };
        let target =
            Target { kernels: &self.kernels, current: &queue.current, stream: queue.stream };
        let mut series = Series::new(target, Spread::of(first.copy.direction), holds);
        for copy in join_alike(of(by_kernel).flat_map(|job| &job.plan.copies)) {
            // SAFETY: the caller's contract covers this call's.
            unsafe { series.add(&copy, first.plan.source) }?;
        }
        // SAFETY: the caller's contract covers this call's.
        unsafe { series.launch() }
    }

    /// The jobs have one direction.
    ///
    /// # Safety
    /// Their blocks are device memory, and their places are pinned. No destination overlaps another range. They,
    /// `self` and `holds` are kept until the stream has run what this queues.
    pub(super) unsafe fn enqueue_packed(
        &self,
        queue: &Queue,
        jobs: &[PackedJob],
        holds: &mut Holds,
    ) -> Result<()> {
        let flags = jobs.iter().filter_map(|job| job.copy.unfit.clone());
        holds.push(Box::new(flags.collect::<Vec<_>>()));
        let (mut staged, mut direct): (Vec<_>, Vec<_>) =
            jobs.iter().filter(|job| job.bytes() > 0).partition(|job| job.suits_staging());
        // SAFETY: the caller's contract is these calls', and `holds` keeps the lane.
        unsafe {
            if let Some(first) = staged.first()
                && let Some(lane) = self.lanes.claim(&self.scheduler.device, queue.stream_id)
            {
                holds.push(Box::new(lane.in_flight()));
                let size = (first.host_end(), staged.iter().map(|job| job.bytes()).sum());
                staged::enqueue(queue, &self.kernels, &lane, size, holds, |slots| {
                    staged.iter().try_for_each(|job| job.stage(&self.kernels, slots))
                })?;
                staged.clear();
            }
            direct.append(&mut staged);
            direct.iter().try_for_each(|job| job.enqueue(&self.kernels, queue))
        }
    }
}
