//! A request's reads or writes of one pool's file, and what became of them.

use super::limits::LARGEST_OP;
use crate::error::{Error, Result};
use crate::memory::{FileState, Section};
use crate::sync::Priority;
use crate::sys::file::{Alignment, Direction};
use parking_lot::Mutex;
use rangemap::RangeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Writes that start within this time share one check of the file. The check after them is what
/// decides; this one only keeps most of them out of a file that is not the pool's any more.
const WRITE_CHECK_LIFE: Duration = Duration::from_micros(200);

/// One read or write: `size` bytes at `offset` in the file, and at `address` in memory.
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
    /// Present once the file has passed a check before a write.
    write_check: Mutex<Option<WriteCheck>>,
}

#[derive(Clone, Copy)]
struct WriteCheck {
    /// The file before the first write.
    first: FileState,
    /// When the file was last checked.
    at: Instant,
    /// The offset that no write may pass, as of then.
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
            write_check: Mutex::default(),
        }
    }

    pub fn push(&mut self, offset: u64, address: u64, size: u64) {
        for done in (0..size).step_by(LARGEST_OP as usize) {
            let size = LARGEST_OP.min(size - done);
            self.ops.push(Op { offset: offset + done, address: address + done, size });
        }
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
    pub(super) fn allowed_end(&self) -> Result<u64> {
        if (self.is_cancelled)() {
            return Err(Error::Cancelled);
        }
        match self.known_end() {
            Some(end) => Ok(end),
            None => Ok(self.note_write_check(self.section.before_write()?)),
        }
    }

    /// As `allowed_end`, without waiting for the disk. `None` means that only that can tell.
    pub(super) fn allowed_end_at_once(&self) -> Option<u64> {
        if (self.is_cancelled)() {
            return None;
        }
        match self.known_end() {
            Some(end) => Some(end),
            None => Some(self.note_write_check(self.section.before_write_at_once()?)),
        }
    }

    /// `None` if the file must be checked first.
    fn known_end(&self) -> Option<u64> {
        if self.direction == Direction::Read {
            return Some(u64::MAX);
        }
        let check = (*self.write_check.lock())?;
        (check.at.elapsed() < WRITE_CHECK_LIFE).then_some(check.end)
    }

    /// Returns the offset that no write may pass.
    fn note_write_check(&self, state: FileState) -> u64 {
        let mut check = self.write_check.lock();
        let first = check.map_or(state, |earlier| earlier.first);
        *check = Some(WriteCheck { first, at: Instant::now(), end: state.end });
        state.end
    }

    /// Checks the file once every op has ended, and adds what that finds to their `failure`.
    pub(super) fn conclude(&self, mut failure: Option<IoFailure>) -> Option<IoFailure> {
        match self.find_lost(failure.as_ref()) {
            Ok(lost) => {
                if let Some(first) = lost.first() {
                    let error = self.section.loss_at(first.start);
                    IoFailure::note(&mut failure, lost, error);
                }
                failure
            }
            Err(error) => Some(IoFailure { error, ranges: self.ranges().collect() }),
        }
    }

    /// The parts of the ops that a truncation has spoiled. After an error, that is all of them.
    fn find_lost(&self, failure: Option<&IoFailure>) -> Result<Vec<Range<u64>>> {
        if self.direction == Direction::Read {
            return self.section.after_read(self.ranges(), self.is_verified);
        }
        let check = *self.write_check.lock();
        if let Some(WriteCheck { first, .. }) = check {
            let failed: RangeSet<u64> =
                failure.iter().flat_map(|failure| failure.ranges.clone()).collect();
            let written = self.ranges().flat_map(|range| failed.gaps(&range).collect::<Vec<_>>());
            self.section.after_write(first, written)?;
        }
        Ok(Vec::new())
    }

    fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.ops.iter().map(Op::range)
    }
}
