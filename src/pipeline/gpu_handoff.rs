//! The signals by which a stream and the tracks take turns with the slots.
//!
//! Chunk i belongs to track i % TRACKS, in round i / TRACKS. Each track has two counts of rounds:
//! those that the host is done with, and those that the GPU is done with.

use super::schedule::{Member, Schedule, Scheduled};
use crate::error::Result;
use crate::plan::{GpuDirection, TRACKS};
use crate::request::Holds;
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
    pub fn new(scheduler: &Arc<Scheduler>, schedule: &Schedule, lane: Range<u64>) -> Result<Self> {
        let chunks = schedule.chunks;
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
        let gpu_first = schedule.gpu_direction == Some(GpuDirection::DeviceToHost);
        Ok(Self { scheduler: scheduler.clone(), gpu_first, tracks })
    }

    /// Queues every chunk's GPU legs, each between a wait for its track and a signal to it.
    /// With `bounded`, this waits rather than fill the stream's queue.
    ///
    /// # Safety
    /// `holds` keeps the pools and the lane, and is kept until the stream has run what this queues.
    /// The request ends only after each track's last count.
    pub unsafe fn enqueue(
        &self,
        schedule: &Schedule,
        bounded: bool,
        queue: &Queue,
        holds: &mut Holds,
    ) -> Result<()> {
        let hops = schedule.members().iter().flat_map(|member| member.gpu_hops.clone());
        holds.push(Box::new(hops.collect::<Vec<_>>()));
        holds.push(Box::new(self.tracks.clone()));
        for index in 0..schedule.chunks {
            let track = &self.tracks[index % TRACKS];
            let round = (index / TRACKS) as u32;
            if bounded {
                self.scheduler.backlog.admit(queue, &track.gpu_done, round + 1)?;
            }
            // Before the GPU fills a slot the host must have emptied it, and the other way about.
            let host_rounds = if self.gpu_first { round } else { round + 1 };
            if schedule.slot_bytes.is_some() && host_rounds > 0 {
                // SAFETY: `holds` keeps the signal.
                unsafe { track.host_done.await_on(queue, host_rounds) }?;
            }
            let Scheduled { id, layers, ends_pass } = schedule.get(index);
            let Member { route, gpu_hops: hops, .. } = schedule.member(id);
            let chunk = Arc::new(route.chunks.get(id.index));
            for (planned, hop) in route.gpu_hops.iter().zip(hops) {
                if let Some(leg) = planned.leg(&chunk, track.slot.start) {
                    // SAFETY: each end is a pool, or a slot whose turn the signals give to the GPU.
                    unsafe { hop.enqueue(&leg, queue, holds) }?;
                }
            }
            if ends_pass {
                // SAFETY: `holds` keeps the pools and the hops.
                hops.last().map_or(Ok(()), |hop| unsafe { hop.enqueue_end(queue, layers) })?;
            }
            // SAFETY: `holds` keeps the signal.
            unsafe { track.gpu_done.raise_on(queue, round + 1) }?;
        }
        Ok(())
    }
}
