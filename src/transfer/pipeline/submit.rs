//! Sets a pipeline up: its chunks, its staging, and its place on a stream.

use super::TRACKS;
use super::file_legs::FileLegs;
use super::gpu_legs::{GpuLegs, Meeting};
use super::peer_legs::PeerLegs;
use super::recipe::{Recipe, RemoteEnd};
use super::track::{self, Job};
use crate::error::Result;
use crate::primitives::Mutex;
use crate::sys::cuda::PinnedBuffer;
use crate::transfer::ledger::{Ledger, OnGpu, Verification};
use crate::transfer::plan::{Chunks, Pattern, Saved};
use crate::transfer::request::{Holds, Request};
use crate::transfer::route::{FileEngine, Link, Method};
use crate::transfer::timeline::{HostWork, Kind, WaitsFor};
use crate::transfer::{Blocks, Options, Resources};
use std::ops::Range;
use std::sync::Arc;

/// An operation is cut into about this many chunks, so that its first and last, which overlap with
/// nothing, are a small part of it.
const WANTED_CHUNKS: u64 = 32;
const SMALLEST_CHUNK: u64 = 1 << 20;

pub struct Pipeline<'a> {
    pub resources: &'a Resources,
    pub ends: [&'a Blocks<'a>; 2],
    pub pattern: Option<Pattern>,
    pub recipe: Recipe,
    pub bytes: u64,
    pub options: Options,
    pub verification: Verification,
    /// If present, the recipe does not hash.
    pub on_gpu: Option<OnGpu>,
    /// The caller waits for the end, so it may wait for staging too.
    pub blocking: bool,
    /// The link and method of a GPU route.
    pub reported: Option<(Link, Method)>,
    pub file_engine: Option<FileEngine>,
}

impl Pipeline<'_> {
    /// On an error nothing is running.
    ///
    /// # Safety
    /// The operation is validated and `holds` keeps its pools. Until the request ends, nothing that
    /// is not ordered with it writes its source or touches its destination.
    pub unsafe fn submit(self, mut holds: Holds) -> Result<Arc<Request>> {
        let (resources, Options { order, priority, preferences, .. }) =
            (self.resources, self.options);
        let Some(link) = self.recipe.link() else {
            let job = self.into_job(holds, None)?;
            let (request, broken) = (job.request.clone(), job.broken.clone());
            // SAFETY: the caller's contract is this call's.
            let start = move |reached: Result<()>| unsafe { track::start(job, reached.is_ok()) };
            resources.start_on_host(order, &request, broken, start)?;
            return Ok(request);
        };

        let (gpu, staging, staged) = (resources.gpu()?, &resources.staging, self.recipe.staged);
        let (timeline, mut claim, mut lane) = (&gpu.timeline, None, 0..0);
        let addresses = |lane: &PinnedBuffer| lane.address()..lane.address() + lane.size();
        let mut own_stream = Holds::new();
        let queue = if self.blocking && staged {
            order.stream().map_or(Ok(()), |stream| timeline.catch_up(stream))?;
            let lease = staging.await_lane(&timeline.device, self.slot_bytes())?;
            let queue = timeline.queue(lease.1.get())?;
            lane = addresses(&lease.0);
            own_stream.push(Box::new(lease));
            queue
        } else {
            let waits_for = self.recipe.remote().map_or(WaitsFor::Host, |remote| {
                WaitsFor::Peer(Arc::as_ptr(&remote.pool.session).addr())
            });
            let queue =
                timeline.queue_for(order, Kind { link, priority, waits_for }, &mut own_stream)?;
            if staged {
                // The claim lasts until the stream is held, so the lane's next user comes after us.
                let claimed =
                    staging.claim_lane(&timeline.device, queue.stream_id, self.slot_bytes())?;
                let claim = claim.insert(claimed);
                lane = addresses(claim);
                holds.push(Box::new(claim.tenancy()));
            }
            queue
        };

        let mut seams: Vec<u64> = self
            .ends
            .iter()
            .filter(|end| end.pool.file.is_none() && end.pool.remote.is_none())
            .flat_map(|end| end.pool.seams())
            .copied()
            .collect();
        seams.sort_unstable();
        let reported = self.reported;
        let hashing = self.on_gpu.as_ref().map(|on_gpu| on_gpu.hashing.clone());
        // The stream is held while a notification is under way too, so nothing else may be given it yet.
        let own_stream = Arc::new(Mutex::new(own_stream));
        holds.push(Box::new(own_stream.clone()));
        let job = self.into_job(holds, Some((link, lane)))?;
        job.request.on_end(move |_| drop(own_stream));
        let legs =
            GpuLegs { gpu, method: preferences.gpu_method, reported, seams: &seams, hashing };
        let to_start = job.clone();
        // SAFETY: the caller vouches for the pools, the holds keep the lane, and `run_in_order`
        // breaks the job if the legs below cannot be queued.
        let start = move |reached: Result<()>| unsafe { track::start(to_start, reached.is_ok()) };
        let work =
            HostWork { request: &job.request, broken: job.broken.clone(), start, hold: true };
        timeline.run_in_order(queue, work, |queue, holds| {
            // SAFETY: the job's holds are the pools and the lane.
            job.meeting
                .iter()
                .try_for_each(|meeting| unsafe { legs.enqueue(&job, meeting, queue, holds) })
        })?;
        Ok(job.request.clone())
    }

    /// The most bytes in a chunk.
    fn chunk_bytes(&self) -> u64 {
        let Self { resources, recipe, bytes, .. } = self;
        let staging = &resources.staging;
        // A route of one hop has no legs to overlap, and those on a GPU take less time than a message.
        let quick = |remote: &RemoteEnd| remote.path.is_in_place() || remote.path.on_gpus;
        let on_gpus = recipe.remote().is_some_and(|remote| remote.path.on_gpus);
        let wanted_chunks = if !recipe.hashed && recipe.remote().is_some_and(quick) {
            TRACKS as u64
        } else {
            WANTED_CHUNKS
        };
        (bytes / wanted_chunks)
            .max(SMALLEST_CHUNK)
            .next_power_of_two()
            .min(if on_gpus { u64::MAX } else { staging.slot_bytes / recipe.copies_in_slot() })
            .min(recipe.remote().map_or(u64::MAX, |remote| remote.path.chunk_bytes()))
    }

    fn slot_bytes(&self) -> u64 {
        self.chunk_bytes().min(self.bytes) * self.recipe.copies_in_slot()
    }

    /// `gpu` is the link that chunks cross, and their lane.
    fn into_job(self, holds: Holds, gpu: Option<(Link, Range<u64>)>) -> Result<Arc<Job>> {
        let chunk_bytes = self.chunk_bytes();
        let slot_bytes = self.slot_bytes();
        let Self {
            resources,
            ends,
            pattern,
            recipe,
            options,
            verification,
            on_gpu,
            file_engine,
            ..
        } = self;
        let staging = resources.staging.clone();
        let listed = verification.end;
        let saved = ends.map(|end| Saved::new(end.pool.layout().clone(), end.placed()));
        // Whole blocks hash side by side, where the parts of one would have to take turns.
        let whole_blocks = recipe.hashed && !recipe.staged && recipe.remote().is_none();
        let chunks = Chunks::new(saved, listed, pattern, chunk_bytes, whole_blocks);
        let meet = |(link, lane)| Meeting::new(resources.timeline()?, link, chunks.count(), lane);
        let is_verified = verification.expected.is_some();
        let file_legs = |engine| FileLegs::new(resources, engine, options, is_verified);
        let request =
            Request::on_host_threads(recipe.remote().is_some_and(|remote| remote.path.calls_cuda));
        let peer_legs = |remote: &RemoteEnd| {
            let timeout = options.timeout.unwrap_or(resources.nixl()?.settings.timeout);
            let (network, packs) =
                (resources.network()?, remote.path.on_gpus && !remote.path.local_in_place);
            network.watch_for_cancel(&request);
            Ok(PeerLegs {
                gpu: packs.then(|| network.serve_gpu(resources.gpu()?)).transpose()?,
                nixl_calls_cuda: network.device.is_some(),
                network: network.clone(),
                staging: staging.clone(),
                remote: remote.clone(),
                priority: options.priority,
                timeout,
            })
        };
        Ok(Arc::new(Job {
            peer: recipe.remote().map(peer_legs).transpose()?,
            meeting: gpu.map(meet).transpose()?,
            workers: resources.workers()?.clone(),
            disk: file_engine.map(file_legs).transpose()?,
            ledger: Mutex::new(Ledger::new(
                ends[listed as usize].selection.ids.len(),
                verification,
                on_gpu,
            )),
            request,
            holds: Arc::new(Mutex::new(holds)),
            priority: options.priority,
            broken: Default::default(),
            progress: Default::default(),
            quota: staging
                .quota(options.priority, recipe.remote().map(|remote| &*remote.pool.session)),
            chunks,
            recipe,
            slot_bytes,
        }))
    }
}
