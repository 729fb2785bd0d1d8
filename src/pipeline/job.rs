//! What a pipeline's tracks share, and how its request ends.

use super::gpu_handoff::GpuHandoff;
use crate::plan::PipelineRoute;
use crate::primitives::Mutex;
use crate::request::{BlockResults, Holds, Request};
use crate::staging::{HostHop, Quota};
use crate::stream::Broken;
use crate::sync::{Priority, Workers};
use crate::sys::background;
use std::ops::Range;
use std::sync::Arc;

pub struct Job {
    pub route: PipelineRoute,
    /// One for each of the route's.
    pub host_hops: Vec<Box<dyn HostHop>>,
    /// Present if the route has GPU hops.
    pub handoff: Option<GpuHandoff>,
    pub priority: Priority,
    pub request: Arc<Request>,
    /// The pools and the lane. The GPU's legs share them, since they run on if the job is broken.
    pub holds: Arc<Mutex<Holds>>,
    /// Once set, the tracks stop where they are and every block is bad.
    pub broken: Broken,
    pub workers: Arc<Workers>,
    pub quota: Arc<Quota>,
    pub results: Mutex<BlockResults>,
}

impl Job {
    /// Those reads were queued at submit, so they cannot be left out.
    pub fn gpu_reads_slots(&self) -> bool {
        self.route.slot_bytes.is_some() && self.handoff.as_ref().is_some_and(|it| !it.gpu_first)
    }

    /// Ends the request. `has_lane` says that the stream got to this job, so that the lane's last user
    /// is done with it.
    ///
    /// # Safety
    /// No track is left.
    pub unsafe fn finish(&self, has_lane: bool) {
        let mut results = std::mem::take(&mut *self.results.lock());
        let broken = self.broken.get();
        if let Some(error) = broken {
            results.lose_all(error.clone());
            // A stream that still runs must not wait for rounds that will never come.
            for track in self.handoff.iter().flat_map(|handoff| &handoff.tracks) {
                if has_lane && self.gpu_reads_slots() {
                    // SAFETY: the lane is this job's until its request ends, and no track is left.
                    unsafe { zero(track.slot.clone()) };
                }
                track.host_done.raise(track.rounds);
            }
        }
        let outcome = results.into_outcome();
        if self.handoff.is_none() || self.broken.get().is_none() {
            background::scope(|| self.holds.lock().clear());
        }
        self.request.finish_with(outcome);
    }
}

/// # Safety
/// The range is valid host memory, which no other thread of the host uses meanwhile.
pub unsafe fn zero(range: Range<u64>) {
    // SAFETY: the caller's contract is this call's.
    unsafe { std::ptr::write_bytes(range.start as *mut u8, 0, (range.end - range.start) as usize) };
}
