//! Queues plans whose ends the GPU can reach, by the methods that their routes chose.
//!
//! The sets of copies that one `Copier` takes share a turn with a lane of staging. So the link does not wait for
//! the last kernel of one set, or for the first of the next.

use super::copy_engine::EngineCopies;
use super::executor::Gpu;
use super::job::GpuJob;
use super::packed::{PackedCopy, PackedJob};
use super::series::{Series, Target};
use super::spread::Spread;
use super::staged::LaneTurn;
use crate::error::Result;
use crate::plan::{End, Method, join_alike};
use crate::request::Holds;
use crate::stream::Queue;

impl Gpu {
    /// The jobs have one direction and one kind of source. Those of one method share their calls, launches and staging.
    ///
    /// With no `holds` it uses no staging or table, since making one can wait for another thread's stream.
    /// Packed jobs need them.
    ///
    /// # Safety
    /// The plans' ranges are device or pinned memory, as the direction says, and no destination
    /// overlaps another range. They, `self` and `holds` are kept until the stream has run what this queues.
    pub unsafe fn enqueue(
        &self,
        queue: &Queue,
        jobs: &[GpuJob],
        holds: Option<&mut Holds>,
    ) -> Result<()> {
        // SAFETY: the caller's contract is this call's.
        Copier::with(self, queue, None, |copier| unsafe { copier.add(jobs, holds) })
    }

    /// # Safety
    /// As `Copier::add_packed`.
    pub(super) unsafe fn enqueue_packed(
        &self,
        queue: &Queue,
        jobs: &[PackedJob],
        holds: &mut Holds,
    ) -> Result<()> {
        // SAFETY: the caller's contract is this call's.
        Copier::with(self, queue, None, |copier| unsafe { copier.add_packed(jobs, holds) })
    }
}

pub struct Copier<'a> {
    gpu: &'a Gpu,
    queue: &'a Queue<'a>,
    /// About how many all the sets move. With only one set, it is found from that.
    bytes: Option<u64>,
    turn: Option<LaneTurn<'a>>,
}

impl<'a> Copier<'a> {
    /// Lends one to `add_all`. Afterwards, even if that fails, the queue's stream waits for all that was added.
    pub fn with<T>(
        gpu: &'a Gpu,
        queue: &'a Queue,
        bytes: Option<u64>,
        add_all: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let mut copier = Self { gpu, queue, bytes, turn: None };
        let added = add_all(&mut copier);
        let ended = copier.turn.map_or(Ok(()), LaneTurn::end);
        added.and_then(|value| ended.map(|()| value))
    }

    /// Has the follower's later work wait for what has been added so far.
    pub fn lead(&self, follower: &Queue) -> Result<()> {
        self.queue.let_follow(follower)?;
        self.turn.as_ref().map_or(Ok(()), |turn| turn.lead(follower.stream))
    }

    /// # Safety
    /// As `Gpu::enqueue`, for these jobs and the earlier ones together.
    pub unsafe fn add<'j>(
        &mut self,
        jobs: &[GpuJob<'j>],
        mut holds: Option<&mut Holds>,
    ) -> Result<()> {
        let Self { gpu, queue, .. } = *self;
        let of = |methods: &'static [Method]| {
            jobs.iter().filter(move |job| methods.contains(&job.copy.method))
        };
        let through_lane = of(&[Method::Packed, Method::Staged, Method::Mirrored]);
        let bytes = *self.bytes.get_or_insert_with(|| through_lane.map(GpuJob::moved_bytes).sum());
        let mut engine = EngineCopies::new(&queue.current, queue.stream);
        for job in of(&[Method::CopyEngine]) {
            // SAFETY: the caller's contract covers this call's.
            job.plan.copies.iter().try_for_each(|copy| unsafe { engine.add(copy, job.seams) })?;
        }
        // SAFETY: the caller's contract covers this call's.
        unsafe { engine.send() }?;

        let ends_of = |job: &GpuJob<'j>| job.ends.expect("a packed job has its ends");
        let packed: Vec<_> = (of(&[Method::Packed]))
            .map(|job| (PackedCopy::new(ends_of(job), job.unfit.cloned()), ends_of(job)))
            .collect();
        if !packed.is_empty() {
            let holds = holds.as_mut().expect("packed jobs come with holds");
            let jobs: Vec<_> = packed.iter().map(|(copy, ends)| copy.whole(*ends)).collect();
            // SAFETY: the caller's contract covers this call's.
            unsafe { self.add_packed(&jobs, holds) }?;
        }

        // With no lane to be had, the kernel crosses the link by itself.
        let mut by_kernel: &[Method] = &[Method::Kernel, Method::Staged, Method::Mirrored];
        let staged: Vec<&GpuJob> = of(&[Method::Staged, Method::Mirrored]).collect();
        if let (Some(first), Some(holds)) = (staged.first(), &mut holds) {
            let host_end = first.copy.direction.host_end().expect("staging is for the link");
            if let Some(turn) = self.turn(host_end, bytes, holds)? {
                // SAFETY: the caller's contract covers the plans, and `holds` keeps the lane.
                unsafe {
                    turn.enqueue(&gpu.kernels, holds, |slots| {
                        staged.iter().try_for_each(|job| slots.add(job))
                    })
                }?;
                by_kernel = &[Method::Kernel];
            }
        }

        let Some(first) = of(by_kernel).next() else { return Ok(()) };
        let target =
            Target { kernels: &gpu.kernels, current: &queue.current, stream: queue.stream };
        let mut series = Series::new(target, Spread::of(first.copy.direction), holds);
        for copy in join_alike(of(by_kernel).flat_map(|job| &job.plan.copies)) {
            // SAFETY: the caller's contract covers this call's.
            unsafe { series.add(&copy, first.plan.source) }?;
        }
        // SAFETY: the caller's contract covers this call's.
        unsafe { series.launch() }
    }

    /// The jobs have the direction of any earlier ones.
    ///
    /// # Safety
    /// Their blocks are device memory, and their places are pinned. No destination overlaps another range, here
    /// or in an earlier job. They, the GPU and `holds` are kept until the stream has run what this queues.
    pub unsafe fn add_packed(&mut self, jobs: &[PackedJob], holds: &mut Holds) -> Result<()> {
        let Self { gpu: Gpu { kernels, .. }, queue, .. } = *self;
        let flags = jobs.iter().filter_map(|job| job.copy.unfit.clone());
        holds.push(Box::new(flags.collect::<Vec<_>>()));
        let (mut staged, mut direct): (Vec<_>, Vec<_>) =
            jobs.iter().filter(|job| job.bytes() > 0).partition(|job| job.suits_staging());
        let bytes = staged.iter().map(|job| job.bytes()).sum();
        // SAFETY: the caller's contract is these calls', and `holds` keeps the lane.
        unsafe {
            if let Some(first) = staged.first()
                && let Some(turn) = self.turn(first.host_end(), bytes, holds)?
            {
                turn.enqueue(kernels, holds, |slots| {
                    staged.iter().try_for_each(|job| job.stage(kernels, slots))
                })?;
                staged.clear();
            }
            direct.append(&mut staged);
            direct.iter().try_for_each(|job| job.enqueue(kernels, queue))
        }
    }

    /// For a set that stages that many bytes. `None` if no lane is to be had. Otherwise `holds` keeps it.
    fn turn(
        &mut self,
        host_end: End,
        bytes: u64,
        holds: &mut Holds,
    ) -> Result<Option<&mut LaneTurn<'a>>> {
        let Self { gpu, queue, .. } = *self;
        if self.turn.is_none()
            && let Some(lane) = gpu.lanes.claim(&gpu.scheduler.device, queue.stream_id)
        {
            holds.push(Box::new(lane.in_flight()));
            self.turn = Some(LaneTurn::begin(queue, lane, host_end, self.bytes.unwrap_or(bytes))?);
        }
        Ok(self.turn.as_mut())
    }
}
