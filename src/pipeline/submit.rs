//! Starts a pipeline: finds its staging, and its place on a stream.

use super::gpu_handoff::GpuHandoff;
use super::job::Job;
use super::track::start_tracks;
use crate::error::Result;
use crate::plan::PipelineRoute;
use crate::primitives::Mutex;
use crate::request::{BlockResults, Holds, Request};
use crate::staging::{HostHop, PinnedLanes, Quota, StreamHop};
use crate::stream::{BacklogRule, Broken, HostOrder, HostWork, Order, Queue, Scheduler, WorkClass};
use crate::sync::{Claim, Priority, Workers};
use crate::sys::cuda::PinnedBuffer;
use std::ops::Range;
use std::sync::Arc;

pub struct Pipeline {
    pub route: PipelineRoute,
    /// One for each of the route's.
    pub host_hops: Vec<Box<dyn HostHop>>,
    pub priority: Priority,
    pub workers: Arc<Workers>,
    /// Where the slots come from if the route has no GPU hop.
    pub quota: Arc<Quota>,
    pub results: BlockResults,
    /// The request that the pipeline ends.
    pub request: Arc<Request>,
    /// The request that a stream waits for: that one, or one that wraps it.
    pub outer: Arc<Request>,
    /// Keeps the pools.
    pub holds: Holds,
}

/// What a pipeline with GPU hops needs besides.
pub struct GpuSide<'a> {
    pub scheduler: &'a Arc<Scheduler>,
    pub lanes: &'a PinnedLanes,
    /// One for each of the route's.
    pub hops: Vec<Arc<dyn StreamHop>>,
    pub order: Order,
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
    pub unsafe fn start_on_host(self, order: HostOrder) -> Result<()> {
        let outer = self.outer.clone();
        let job = self.into_job(None);
        let broken = job.broken.clone();
        // SAFETY: the caller's contract is this call's.
        let start = move |reached: Result<()>| unsafe { start_tracks(job, reached.is_ok()) };
        order.start(HostWork { request: &outer, broken, start })
    }

    /// For a route with GPU hops. On an error nothing is running.
    ///
    /// # Safety
    /// As `start_on_host`.
    pub unsafe fn start_with_gpu(mut self, gpu: GpuSide) -> Result<()> {
        let StreamAndLane { queue, lane, claim, own_stream } =
            gpu.find_stream(self.route.slot_bytes)?;
        if let Some(claim) = &claim {
            self.holds.push(Box::new(claim.in_flight()));
        }
        // The stream is held until the outer request ends, so nothing else may be given it before.
        let own_stream = Arc::new(Mutex::new(own_stream));
        self.holds.push(Box::new(own_stream.clone()));
        let handoff = GpuHandoff::new(gpu.scheduler, &self.route, lane)?;
        let outer = self.outer.clone();
        outer.on_end(move |_| drop(own_stream));

        let job = self.into_job(Some(handoff));
        let to_start = job.clone();
        // SAFETY: the caller vouches for the pools, the holds keep the lane, and `run_in_order`
        // breaks the job if the legs below cannot be queued.
        let start = move |reached: Result<()>| unsafe { start_tracks(to_start, reached.is_ok()) };
        let work = HostWork { request: &outer, broken: job.broken.clone(), start };
        gpu.scheduler.run_in_order(queue, work, true, |queue, holds| {
            let handoff = job.handoff.as_ref().expect("the job was made with one");
            let bounded = gpu.backlog.applies_to(queue.stream);
            holds.push(Box::new(job.holds.clone()));
            // SAFETY: the job's holds are the pools and the lane, and each track ends by waiting for
            // its last count.
            unsafe { handoff.enqueue(&job.route, &gpu.hops, bounded, queue, holds) }
        })
    }

    fn into_job(self, handoff: Option<GpuHandoff>) -> Arc<Job> {
        Arc::new(Job {
            route: self.route,
            host_hops: self.host_hops,
            handoff,
            priority: self.priority,
            request: self.request,
            holds: Arc::new(Mutex::new(self.holds)),
            broken: Broken::default(),
            workers: self.workers,
            quota: self.quota,
            results: Mutex::new(self.results),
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
            if let Some(stream) = self.order.stream() {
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
        let queue = scheduler.queue_for(self.order, self.class, &mut own_stream)?;
        let claim = match slot_bytes {
            Some(bytes) => Some(self.lanes.claim(&scheduler.device, queue.stream_id, bytes)?),
            None => None,
        };
        let lane = claim.as_deref().map_or(0..0, addresses);
        Ok(StreamAndLane { queue, lane, claim, own_stream })
    }
}
