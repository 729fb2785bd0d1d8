//! The part of a file that a pool lies in: how it is accessed, and whether it can still be trusted.

use super::access::{Access, Gaps};
use super::losses::{FileState, Losses};
use super::stamp_check::StampCheck;
use crate::error::{Error, Result};
use crate::sys::file::{Alignment, Direction, File};
use std::ops::Range;
use std::sync::Arc;

/// A pool's file, and how it is accessed.
pub type PoolFile = Arc<Section>;

pub struct Section {
    pub file: Arc<File>,
    /// Present if the pool uses direct I/O, which then all of its transfers do: the kernel does not
    /// keep direct and buffered writes to neighbouring bytes apart.
    pub direct: Option<Alignment>,
    pub gaps: Gaps,
    range: Range<u64>,
    check: Check,
}

/// How a truncation is noticed.
enum Check {
    /// The file was opened by its path.
    Stamp(Arc<StampCheck>),
    /// The file is the caller's.
    Losses(Losses),
}

impl Section {
    /// The file has a `stamp_check` if it was opened by its path.
    pub fn new(
        file: Arc<File>,
        stamp_check: Option<Arc<StampCheck>>,
        access: Access,
    ) -> Result<Self> {
        let Access { direct, gaps, range } = access;
        let check = match stamp_check {
            Some(stamp) => Check::Stamp(stamp),
            None => Check::Losses(Losses::new(&file, range.clone())?),
        };
        Ok(Self { file, direct, gaps, range, check })
    }

    /// As `before_write`, if that need not wait for the disk and would succeed.
    pub fn before_write_at_once(&self) -> Option<FileState> {
        match &self.check {
            Check::Stamp(stamp) => {
                if stamp.awaits_stamp() || !stamp.passes_at_once(&self.file) {
                    return None;
                }
                Some(FileState { end: stamp.offset, truncations: 0 })
            }
            Check::Losses(losses) => losses.state_at_once(&self.file),
        }
    }

    /// Keeps a write out of a file that is not the pool's any more, and says where it must stop.
    pub fn before_write(&self) -> Result<FileState> {
        match &self.check {
            Check::Stamp(stamp) => {
                stamp.prepare_write(&self.file)?;
                Ok(FileState { end: stamp.offset, truncations: 0 })
            }
            Check::Losses(losses) => losses.refresh(&self.file),
        }
    }

    /// `before` is from before the first of the writes.
    pub fn after_write(
        &self,
        before: FileState,
        written: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        match &self.check {
            Check::Stamp(stamp) => {
                let checked = stamp.check(&self.file);
                if checked.is_err() {
                    stamp.erase_stamp_if_truncated(&self.file);
                }
                checked
            }
            Check::Losses(losses) => losses.note_write(&self.file, before.truncations, written),
        }
    }

    /// The parts of these ranges that did not hold the pool's bytes. After an error, none did.
    /// If the read `is_verified`, digests will find damage, so only what lies past the end of a
    /// caller's file counts as lost.
    pub fn after_read(
        &self,
        read: impl Iterator<Item = Range<u64>>,
        is_verified: bool,
    ) -> Result<Vec<Range<u64>>> {
        match &self.check {
            Check::Stamp(stamp) => {
                stamp.check(&self.file)?;
                Ok(Vec::new())
            }
            Check::Losses(losses) => {
                let end = losses.refresh(&self.file)?.end;
                let from = if is_verified { end } else { 0 };
                let read = read.map(|range| range.start.max(from)..range.end);
                Ok(losses.among(read.filter(|range| !range.is_empty())))
            }
        }
    }

    /// Does not wait for the disk. If true, `after_read` and `after_write` have nothing to do.
    pub fn is_whole_at_once(&self) -> bool {
        match &self.check {
            Check::Stamp(stamp) => stamp.passes_at_once(&self.file),
            Check::Losses(losses) => {
                losses.state_at_once(&self.file).is_some_and(|now| now.truncations == 0)
            }
        }
    }

    /// Whether some of the pool's bytes are known to be lost while others can still be used.
    pub fn is_partly_lost(&self) -> bool {
        matches!(&self.check, Check::Losses(losses) if !losses.is_empty())
    }

    fn check_whole(&self) -> Result<()> {
        let lost = self.after_read(std::iter::once(self.range.clone()), false)?;
        match lost.first() {
            Some(range) => Err(self.loss_at(range.start)),
            None => Ok(()),
        }
    }

    pub fn loss_at(&self, offset: u64) -> Error {
        let is_short = self.file.size().is_ok_and(|size| size <= offset);
        let reason = if is_short { "the file ends early" } else { "a truncation destroyed it" };
        Error::Io(format!("{} has lost byte {offset}: {reason}", self.file.name))
    }

    /// Checks the file around I/O that the disk executor does not do. Any loss fails all of it.
    pub fn checking(&self, direction: Direction, io: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check_whole()?;
        let before = match direction {
            Direction::Read => None,
            Direction::Write => Some(self.before_write()?),
        };
        let moved = io();
        if let Some(before) = before {
            self.after_write(before, std::iter::empty())?;
        }
        self.check_whole()?;
        moved
    }

    /// Makes every write that has ended durable, and fails if any may be lost.
    pub fn sync(&self) -> Result<()> {
        self.file.sync()?;
        self.check_whole()
    }
}
