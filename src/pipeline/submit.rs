//! Starts a pipeline: finds its staging, and its place on a stream.

use super::gpu_handoff::GpuHandoff;
use super::job::Job;
use super::schedule::Schedule;
use super::track::start_tracks;
use crate::error::Result;
use crate::primitives::Mutex;
use crate::request::{Holds, LayerCount, Request, SharedResults};
use crate::staging::{PinnedLanes, Quota};
use crate::stream::{BacklogRule, Broken, HostTurn, HostWork, Queue, Scheduler, Turn, WorkClass};
use crate::sync::{Claim, Priority, Workers};
use crate::sys::cuda::PinnedBuffer;
use std::ops::Range;
use std::sync::Arc;

pub struct Pipeline {
    pub schedule: Schedule,
    pub workers: Arc<Workers>,
    /// Where the slots come from if there is no GPU hop.
    pub quota: Arc<Quota>,
    pub results: SharedResults,
    /// Present if the chunks go layer by layer. It has the schedule's pieces.
    pub layers: Option<Arc<LayerCount>>,
    /// The request that the pipeline ends. Its finalizer reads the results.
    pub request: Arc<Request>,
    /// Keeps the pools.
    pub holds: Holds,
}

/// What a pipeline with GPU hops needs besides.
pub struct GpuSide<'a> {
    pub scheduler: &'a Arc<Scheduler>,
    pub lanes: &'a PinnedLanes,
    pub turn: Turn<'a>,
    pub class: WorkClass,
    /// The caller waits for the end, so it may wait for staging too.
    pub blocking: bool,
    pub backlog: BacklogRule,
}

/// A stream that is ready for a pipeline's GPU legs, and the staging that goes with it.
struct StreamAndLane<'a> {
    queue: Queue<'a>,
    lane: Range<u64>,
    /// Lasts until the stream is held, so that the lane's next user comes after us.
    claim: Option<Claim<u64, PinnedBuffer>>,
    /// Keeps the stream, if it is one of ours.
    own_stream: Holds,
}

impl Pipeline {
    /// For a route with no GPU hop. On an error nothing is running.
    ///
    /// # Safety
    /// The operation is validated. Until the request ends, nothing that is not ordered with it writes
    /// its source or touches its destination.
    pub unsafe fn start_on_host(self, turn: HostTurn) -> Result<()> {
        let request = self.request.clone();
        let job = self.into_job(None, turn.turn.priority);
        let broken = job.broken.clone();
        // SAFETY: the caller's contract is this call's.
        let start = move |reached: Result<()>| unsafe { start_tracks(job, reached.is_ok()) };
        turn.start(HostWork { request: &request, broken, start })
    }

    /// For a route with GPU hops. On an error nothing is running.
    ///
    /// # Safety
    /// As `start_on_host`.
    pub unsafe fn start_with_gpu(mut self, gpu: GpuSide) -> Result<()> {
        let StreamAndLane { queue, lane, claim, own_stream } =
            gpu.find_stream(self.schedule.slot_bytes)?;
        if let Some(claim) = &claim {
            self.holds.push(Box::new(claim.in_flight()));
        }
        // The stream is held until the request ends, so nothing else may be given it before.
        let own_stream = Arc::new(Mutex::new(own_stream));
        self.holds.push(Box::new(own_stream.clone()));
        let handoff = GpuHandoff::new(gpu.scheduler, &self.schedule, lane)?;
        self.request.on_end(move |_| drop(own_stream));

        let job = self.into_job(Some(handoff), gpu.turn.priority);
        let to_start = job.clone();
        // SAFETY: the caller vouches for the pools, the holds keep the lane, and `run_in_order`
        // breaks the job if the legs below cannot be queued.
        let start = move |reached: Result<()>| unsafe { start_tracks(to_start, reached.is_ok()) };
        let start = gpu.turn.put_off(&job.request, start);
        let work = HostWork { request: &job.request, broken: job.broken.clone(), start };
        gpu.scheduler.run_in_order(queue, work, true, |queue, holds| {
            let handoff = job.handoff.as_ref().expect("the job was made with one");
            let bounded = gpu.backlog.applies_to(queue.stream);
            holds.push(Box::new(job.holds.clone()));
            gpu.turn.hold_back(gpu.scheduler, queue, holds)?;
            // SAFETY: the job's holds are the pools and the lane, and each track ends by waiting for
            // its last count.
            unsafe { handoff.enqueue(&job.schedule, bounded, queue, holds) }
        })
    }

    fn into_job(self, handoff: Option<GpuHandoff>, priority: Priority) -> Arc<Job> {
        Arc::new(Job {
            schedule: self.schedule,
            handoff,
            priority,
            request: self.request,
            holds: Arc::new(Mutex::new(self.holds)),
            broken: Broken::default(),
            workers: self.workers,
            quota: self.quota,
            results: self.results,
            layers: self.layers,
        })
    }
}

impl<'a> GpuSide<'a> {
    fn find_stream(&self, slot_bytes: Option<u64>) -> Result<StreamAndLane<'a>> {
        let scheduler = self.scheduler;
        let addresses = |lane: &PinnedBuffer| lane.address()..lane.address() + lane.size();
        if let Some(slot_bytes) = slot_bytes
            && self.blocking
        {
            if let Some(stream) = self.turn.order.stream() {
                scheduler.catch_up(stream)?;
            }
            let lease = self.lanes.lease_blocking(&scheduler.device, slot_bytes)?;
            let queue = scheduler.queue(lease.stream.get())?;
            let lane = addresses(&lease.buffer);
            return Ok(StreamAndLane {
                queue,
                lane,
                claim: None,
                own_stream: vec![Box::new(lease)],
            });
        }
        let mut own_stream = Holds::new();
        let queue = scheduler.queue_for(self.turn.order, self.class.clone(), &mut own_stream)?;
        let claim = match slot_bytes {
            Some(bytes) => Some(self.lanes.claim(&scheduler.device, queue.stream_id, bytes)?),
            None => None,
        };
        let lane = claim.as_deref().map_or(0..0, addresses);
        Ok(StreamAndLane { queue, lane, claim, own_stream })
    }
}
