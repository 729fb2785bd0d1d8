//! A pipeline's hop between a file and host memory.

use super::batch::{Batch, IoFailure};
use super::executor::{Disk, IoEngine};
use super::failed_ranges::FailedRanges;
use crate::error::catch_panic;
use crate::memory::PoolFile;
use crate::plan::{Leg, PackedPlaces, Plan, Side, Strided};
use crate::request::Request;
use crate::staging::{HostHop, LegDone, LegFailure};
use crate::sync::Priority;
use crate::sys::file::Direction;
use std::ops::Range;
use std::sync::Arc;

pub struct FileHop {
    pub disk: Arc<Disk>,
    pub engine: IoEngine,
    pub file: PoolFile,
    pub direction: Direction,
    /// For a read into `Waypoint::PackedSectors`: their size.
    pub whole_sectors: Option<u64>,
    pub priority: Priority,
    /// The blocks are compared with expected digests.
    pub is_verified: bool,
    /// What has not started when this is cancelled fails.
    pub request: Arc<Request>,
}

impl FileHop {
    fn batch(&self, leg: &Leg, plan: &Plan) -> Batch {
        let request = self.request.clone();
        let is_cancelled = move || request.is_cancelled();
        let mut batch = Batch::new(self.file.clone(), self.direction, self.priority, is_cancelled);
        batch.is_verified = self.is_verified;
        if let Some(sector) = self.whole_sectors {
            sectors_of(leg, sector).for_each_run(|from, to, size| batch.push(from, to, size));
            return batch;
        }
        for copy in &plan.copies {
            copy.for_each_run(|from, to, size| match self.direction {
                Direction::Read => batch.push(from, to, size),
                Direction::Write => batch.push(to, from, size),
            });
        }
        batch
    }
}

/// The read of all the sectors that have a leg's packed bytes. Each block's place in staging is as long as those.
fn sectors_of(leg: &Leg, sector: u64) -> Strided {
    let lead_in = PackedPlaces::of(&leg.from).first % sector;
    let [src, dst] = [&leg.from, &leg.to].map(|placement| {
        let PackedPlaces { first, stride, ids } = PackedPlaces::of(placement);
        Side { ids, planes: vec![first - lead_in], block_stride: stride, strides: [0, 0] }
    });
    Strided { counts: [1, 1], run: dst.block_stride, src, dst }
}

impl HostHop for FileHop {
    unsafe fn start(&self, leg: Leg, _slot: Range<u64>, done: LegDone) {
        let plan = leg.plan();
        let batch = self.batch(&leg, &plan);
        let (direction, reads_more) = (self.direction, self.whole_sectors.is_some());
        let ended = move |failure| match failure {
            None => done(Ok(())),
            Some(failure) => {
                let traced = catch_panic(|| Ok(trace_to_blocks(failure, &leg, &plan, direction)));
                done(match traced.unwrap_or_else(LegFailure::Fatal) {
                    // A file can end between a block's last byte and the end of that sector.
                    LegFailure::Blocks { entries, .. } if reads_more && entries.is_empty() => {
                        Ok(())
                    }
                    failure => Err(failure),
                });
            }
        };
        // SAFETY: the caller vouches for the end that is memory. With `whole_sectors`, the route has left room for those.
        unsafe { self.disk.spawn(batch, &self.engine, ended) }
    }
}

/// Finds the blocks that have a byte in a range that failed, and no others. For a read, the failed
/// ranges count as unfilled also if they were read from a file that has since been replaced.
fn trace_to_blocks(failure: IoFailure, leg: &Leg, plan: &Plan, direction: Direction) -> LegFailure {
    let failed = FailedRanges::new(failure.ranges);
    let mut unfilled = Vec::new();
    if direction == Direction::Read {
        for copy in &plan.copies {
            copy.for_each_run(|from, to, size| failed.add_unfilled(&mut unfilled, from, to, size));
        }
    }
    let in_file = match direction {
        Direction::Read => leg.chunk.contents(&leg.from),
        Direction::Write => leg.chunk.contents(&leg.to),
    };
    let mut entries = Vec::new();
    for entry in leg.chunk.entries.clone() {
        let mut has_failed = false;
        in_file.for_each_range(entry, |offset, size| {
            has_failed |= failed.within(offset, size).next().is_some();
        });
        if has_failed {
            entries.push(entry);
        }
    }
    LegFailure::Blocks { error: failure.error, entries, unfilled }
}
