//! A request's reads or writes of one pool's file, and what became of them.

use super::limits::LARGEST_OP;
use crate::error::{Error, Result};
use crate::sync::Priority;
use crate::sys::file::{Alignment, Direction, Section, Sight};
use parking_lot::Mutex;
use rangemap::RangeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Writes that start within this time share one look at the file. The check after them is what
/// decides; this one only keeps most of them out of a file that is not the pool's any more.
const ADMISSION_LIFE: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Op {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

impl Op {
    pub fn advance(&mut self, bytes: u64) {
        self.offset += bytes;
        self.address += bytes;
        self.size -= bytes;
    }

    pub fn end(&self) -> u64 {
        self.offset + self.size
    }

    pub fn range(&self) -> Range<u64> {
        self.offset..self.end()
    }

    /// Takes off the part before this offset in the file, which may be empty or all.
    pub fn take_before(&mut self, offset: u64) -> Self {
        let front = Self { size: self.size.min(offset.saturating_sub(self.offset)), ..*self };
        self.advance(front.size);
        front
    }

    pub fn is_whole_sectors(&self, alignment: Alignment) -> bool {
        (self.offset | self.size).is_multiple_of(alignment.sector)
    }
}

/// Independent reads, or writes, of one file.
pub struct Batch {
    pub(super) section: Arc<Section>,
    pub(super) direction: Direction,
    pub(super) priority: Priority,
    pub(super) ops: Vec<Op>,
    pub(super) is_cancelled: Box<dyn Fn() -> bool + Send + Sync>,
    /// Digests will tell whether what is read is right, so a mere suspicion of loss fails nothing.
    pub is_verified: bool,
    /// Present once a write has been let through.
    admission: Mutex<Option<Admission>>,
}

#[derive(Clone, Copy)]
struct Admission {
    /// The file before the first write.
    first: Sight,
    /// The latest look: when it was, and the offset that no write may pass.
    at: Instant,
    end: u64,
}

/// The bytes of the file that a batch did not move, and the reason for one of them.
pub struct IoFailure {
    pub ranges: Vec<Range<u64>>,
    pub error: Error,
}

impl IoFailure {
    /// Keeps the first reason, but any other before a cancellation.
    pub(super) fn note(
        failure: &mut Option<Self>,
        ranges: impl IntoIterator<Item = Range<u64>>,
        error: Error,
    ) {
        let failure = failure.get_or_insert(Self { ranges: Vec::new(), error: Error::Cancelled });
        failure.ranges.extend(ranges);
        if failure.error == Error::Cancelled {
            failure.error = error;
        }
    }
}

impl Batch {
    /// Ops that have not started once `is_cancelled` says so fail with `Error::Cancelled`.
    pub fn new(
        section: Arc<Section>,
        direction: Direction,
        priority: Priority,
        is_cancelled: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Self {
        Self {
            section,
            direction,
            priority,
            ops: Vec::new(),
            is_cancelled: Box::new(is_cancelled),
            is_verified: false,
            admission: Mutex::default(),
        }
    }

    pub fn push(&mut self, offset: u64, address: u64, size: u64) {
        let part = |done| Op {
            offset: offset + done,
            address: address + done,
            size: LARGEST_OP.min(size - done),
        };
        self.ops.extend((0..size).step_by(LARGEST_OP as usize).map(part));
    }

    /// Whether one plain system call can do the op, with no buffer and no lock.
    pub(super) fn is_plain(&self, op: &Op) -> bool {
        self.section.direct.is_none_or(|alignment| {
            op.is_whole_sectors(alignment)
                && op.address.is_multiple_of(alignment.memory)
                && op.size >= self.section.gaps.limit
        })
    }

    /// For just before ops start: the offset in the file that they must not pass.
    pub(super) fn admit(&self) -> Result<u64> {
        if (self.is_cancelled)() {
            return Err(Error::Cancelled);
        }
        let look = || self.section.before_write().map(|sight| self.begin_write(sight));
        self.admitted_end().map_or_else(look, Ok)
    }

    /// As `admit`, without waiting for the disk. With `None`, the ops are for `admit` to decide.
    pub(super) fn admit_at_once(&self) -> Option<u64> {
        if (self.is_cancelled)() {
            return None;
        }
        let look = || self.section.before_write_at_once().map(|sight| self.begin_write(sight));
        self.admitted_end().or_else(look)
    }

    /// `None` if the file needs another look first.
    fn admitted_end(&self) -> Option<u64> {
        if self.direction == Direction::Read {
            return Some(u64::MAX);
        }
        let admission = (*self.admission.lock())?;
        (admission.at.elapsed() < ADMISSION_LIFE).then_some(admission.end)
    }

    fn begin_write(&self, sight: Sight) -> u64 {
        let mut admission = self.admission.lock();
        let first = admission.map_or(sight, |earlier| earlier.first);
        *admission = Some(Admission { first, at: Instant::now(), end: sight.end });
        sight.end
    }

    /// Checks the file once every op has ended, and adds what that finds to their `failure`.
    pub(super) fn conclude(&self, mut failure: Option<IoFailure>) -> Option<IoFailure> {
        let ranges = || self.ops.iter().map(Op::range);
        let admission = *self.admission.lock();
        let lost = match (self.direction, admission) {
            (Direction::Read, _) => self.section.after_read(ranges(), self.is_verified),
            (Direction::Write, Some(Admission { first, .. })) => {
                let failed: RangeSet<u64> =
                    failure.iter().flat_map(|failure| failure.ranges.clone()).collect();
                let written = ranges().flat_map(|range| failed.gaps(&range).collect::<Vec<_>>());
                self.section.after_write(first, written).map(|()| Vec::new())
            }
            (Direction::Write, None) => Ok(Vec::new()),
        };
        let lost = match lost {
            Ok(lost) if lost.is_empty() => return failure,
            Ok(lost) => IoFailure { error: self.section.loss_at(lost[0].start), ranges: lost },
            Err(error) => {
                failure = None;
                IoFailure { error, ranges: ranges().collect() }
            }
        };
        IoFailure::note(&mut failure, lost.ranges, lost.error);
        failure
    }
}
