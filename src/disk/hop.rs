//! A pipeline's hop between a file and host memory.

use super::batch::{Batch, IoFailure};
use super::executor::{Disk, IoEngine};
use super::failed_ranges::FailedRanges;
use crate::error::catch_panic;
use crate::memory::PoolFile;
use crate::plan::{Leg, Plan};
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
    pub priority: Priority,
    /// The blocks are compared with expected digests.
    pub is_verified: bool,
    /// What has not started when this is cancelled fails.
    pub request: Arc<Request>,
}

impl FileHop {
    fn batch(&self, plan: &Plan) -> Batch {
        let request = self.request.clone();
        let is_cancelled = move || request.is_cancelled();
        let mut batch = Batch::new(self.file.clone(), self.direction, self.priority, is_cancelled);
        batch.is_verified = self.is_verified;
        for copy in &plan.copies {
            copy.for_each_run(|from, to, size| match self.direction {
                Direction::Read => batch.push(from, to, size),
                Direction::Write => batch.push(to, from, size),
            });
        }
        batch
    }
}

impl HostHop for FileHop {
    unsafe fn start(&self, leg: Leg, _slot: Range<u64>, done: LegDone) {
        let plan = leg.plan();
        let batch = self.batch(&plan);
        let direction = self.direction;
        let ended = move |failure| match failure {
            None => done(Ok(())),
            Some(failure) => {
                let traced = catch_panic(|| Ok(trace_to_blocks(failure, &leg, &plan, direction)));
                done(Err(traced.unwrap_or_else(LegFailure::Fatal)));
            }
        };
        // SAFETY: the caller vouches for the end that is memory.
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
