//! The GPU's share of a pipeline, and the flags by which it takes turns with the tracks.
//!
//! Chunk i belongs to track i % TRACKS, in round i / TRACKS. Each track has two counts of rounds:
//! those that the host is done with, and those that the GPU is done with.

use super::TRACKS;
use super::track::Job;
use crate::error::Result;
use crate::transfer::gpu::{Gpu, GpuJob, Hashing};
use crate::transfer::preferences::GpuMethod;
use crate::transfer::request::Holds;
use crate::transfer::route::{Link, Method};
use crate::transfer::timeline::{Queue, Signal, Timeline};
use std::ops::Range;
use std::sync::Arc;

pub struct Meeting {
    pub timeline: Arc<Timeline>,
    /// Whether a chunk's GPU legs come before its host legs.
    pub gpu_first: bool,
    pub tracks: Vec<TrackFlags>,
}

#[derive(Clone)]
pub struct TrackFlags {
    pub rounds: u32,
    /// The track's pinned slot, which is empty unless the chunks are staged.
    pub slot: Range<u64>,
    pub host_done: Arc<Signal>,
    pub gpu_done: Arc<Signal>,
}

impl Meeting {
    pub fn new(
        timeline: &Arc<Timeline>,
        link: Link,
        chunks: usize,
        lane: Range<u64>,
    ) -> Result<Self> {
        let slot_bytes = (lane.end - lane.start) / TRACKS as u64;
        let track = |index: usize| {
            let rounds = (chunks - index).div_ceil(TRACKS) as u32;
            let (host_done, gpu_done) = (timeline.signal(rounds)?, timeline.signal(rounds)?);
            let start = lane.start + index as u64 * slot_bytes;
            Ok(TrackFlags { rounds, slot: start..start + slot_bytes, host_done, gpu_done })
        };
        let tracks = (0..chunks.min(TRACKS)).map(track).collect::<Result<_>>()?;
        Ok(Self { timeline: timeline.clone(), gpu_first: link == Link::DeviceToHost, tracks })
    }
}

/// How the GPU's legs are to run.
pub struct GpuLegs<'a> {
    pub gpu: &'a Arc<Gpu>,
    pub method: GpuMethod,
    /// The method that the route reports for one link, if it is a GPU route.
    pub reported: Option<(Link, Method)>,
    /// Those of both pools, ascending.
    pub seams: &'a [u64],
    /// Runs after the last chunk.
    pub hashing: Option<Arc<Hashing>>,
}

impl GpuLegs<'_> {
    /// # Safety
    /// The job's holds keep its pools and lane, and `holds` is kept until the stream has run what
    /// this queues.
    pub unsafe fn enqueue(
        &self,
        job: &Job,
        meeting: &Meeting,
        queue: &Queue,
        holds: &mut Holds,
    ) -> Result<()> {
        holds.push(Box::new((
            self.gpu.clone(),
            meeting.tracks.clone(),
            job.holds.clone(),
            self.hashing.clone(),
        )));
        let abilities = self.gpu.abilities(Some(queue.stream));
        let guarded =
            job.peer.as_ref().filter(|peer| queue.stream.is_legacy() || peer.nixl_calls_cuda);
        for index in 0..job.chunks.count() {
            let (track, round) = (&meeting.tracks[index % TRACKS], (index / TRACKS) as u32);
            if let Some(peer) = guarded {
                peer.staging.backlog.admit(queue, &track.gpu_done, round + 1)?;
            }
            // Before the GPU fills a slot the host must have emptied it, and the other way about.
            let host_rounds = if meeting.gpu_first { round } else { round + 1 };
            if job.recipe.staged && host_rounds > 0 {
                // SAFETY: `holds` keeps the signal.
                unsafe { track.host_done.await_on(queue, host_rounds) }?;
            }
            for (link, plan) in job.recipe.legs(&job.chunks.get(index), track.slot.start).gpu {
                let method = match self.reported {
                    Some((own, method)) if own == link => method,
                    _ => Method::choose(&plan, link, self.method, abilities),
                };
                // SAFETY: each end is a pool, or a slot whose turn the flags give to the GPU. The
                // request ends only after the last count below.
                unsafe {
                    self.gpu.enqueue(
                        queue,
                        &GpuJob {
                            plan: &plan,
                            link,
                            method,
                            seams: [self.seams; 2],
                            may_allocate: true,
                        },
                        holds,
                    )
                }?;
            }
            if let Some(hashing) = self.hashing.as_ref().filter(|_| index + 1 == job.chunks.count())
            {
                // SAFETY: the blocks are a device pool's, and `holds` keeps the rest.
                unsafe { self.gpu.hasher.enqueue(queue, hashing, 0..usize::MAX) }?;
            }
            // SAFETY: `holds` keeps the signal.
            unsafe { track.gpu_done.raise_on(queue, round + 1) }?;
        }
        Ok(())
    }
}
