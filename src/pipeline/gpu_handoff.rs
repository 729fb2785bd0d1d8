//! The signals by which a stream and the tracks take turns with the slots.
//!
//! Chunk i belongs to track i % TRACKS, in round i / TRACKS. Each track has two counts of rounds:
//! those that the host is done with, and those that the GPU is done with.

use crate::error::Result;
use crate::plan::{GpuDirection, PipelineRoute, TRACKS};
use crate::request::Holds;
use crate::staging::StreamHop;
use crate::stream::{Queue, Scheduler, Signal};
use std::ops::Range;
use std::sync::Arc;

pub struct GpuHandoff {
    pub scheduler: Arc<Scheduler>,
    /// Whether a chunk's GPU legs come before its host legs.
    pub gpu_first: bool,
    pub tracks: Vec<TrackSignals>,
}

#[derive(Clone)]
pub struct TrackSignals {
    pub rounds: u32,
    /// The track's pinned slot, which is empty unless the chunks are staged.
    pub slot: Range<u64>,
    pub host_done: Arc<Signal>,
    pub gpu_done: Arc<Signal>,
}

impl GpuHandoff {
    pub fn new(
        scheduler: &Arc<Scheduler>,
        route: &PipelineRoute,
        lane: Range<u64>,
    ) -> Result<Self> {
        let chunks = route.chunks.count();
        let slot_bytes = (lane.end - lane.start) / TRACKS as u64;
        let mut tracks = Vec::new();
        for index in 0..chunks.min(TRACKS) {
            let rounds = (chunks - index).div_ceil(TRACKS) as u32;
            let start = lane.start + index as u64 * slot_bytes;
            tracks.push(TrackSignals {
                rounds,
                slot: start..start + slot_bytes,
                host_done: scheduler.signal(rounds)?,
                gpu_done: scheduler.signal(rounds)?,
            });
        }
        let gpu_first = route.gpu_direction() == Some(GpuDirection::DeviceToHost);
        Ok(Self { scheduler: scheduler.clone(), gpu_first, tracks })
    }

    /// Queues every chunk's GPU legs, each between a wait for its track and a signal to it. `hops` has
    /// one for each of the route's. With `bounded`, this waits rather than fill the stream's queue.
    ///
    /// # Safety
    /// `holds` keeps the pools and the lane, and is kept until the stream has run what this queues.
    /// The request ends only after each track's last count.
    pub unsafe fn enqueue(
        &self,
        route: &PipelineRoute,
        hops: &[Arc<dyn StreamHop>],
        bounded: bool,
        queue: &Queue,
        holds: &mut Holds,
    ) -> Result<()> {
        holds.push(Box::new(hops.to_vec()));
        holds.push(Box::new(self.tracks.clone()));
        for index in 0..route.chunks.count() {
            let track = &self.tracks[index % TRACKS];
            let round = (index / TRACKS) as u32;
            if bounded {
                self.scheduler.backlog.admit(queue, &track.gpu_done, round + 1)?;
            }
            // Before the GPU fills a slot the host must have emptied it, and the other way about.
            let host_rounds = if self.gpu_first { round } else { round + 1 };
            if route.slot_bytes.is_some() && host_rounds > 0 {
                // SAFETY: `holds` keeps the signal.
                unsafe { track.host_done.await_on(queue, host_rounds) }?;
            }
            let chunk = Arc::new(route.chunks.get(index));
            for (planned, hop) in route.gpu_hops.iter().zip(hops) {
                if let Some(leg) = planned.leg(&chunk, track.slot.start) {
                    // SAFETY: each end is a pool, or a slot whose turn the signals give to the GPU.
                    unsafe { hop.enqueue(&leg, queue, holds) }?;
                }
            }
            if index + 1 == route.chunks.count() {
                // SAFETY: `holds` keeps the pools and the hops.
                hops.iter().try_for_each(|hop| unsafe { hop.enqueue_end(queue) })?;
            }
            // SAFETY: `holds` keeps the signal.
            unsafe { track.gpu_done.raise_on(queue, round + 1) }?;
        }
        Ok(())
    }
}
