//! The part of a file that a pool lies in: how it is accessed, and whether it can still be trusted.

use super::losses::{Losses, Sight};
use super::stamped::Stamped;
use super::{Alignment, Direction, File};
use crate::error::{Error, Result};
use std::ops::Range;
use std::sync::Arc;

pub struct Section {
    pub file: Arc<File>,
    /// Present if the pool uses direct I/O, which then all of its transfers do: the kernel does not
    /// keep direct and buffered writes to neighbouring bytes apart.
    pub direct: Option<Alignment>,
    pub gaps: Gaps,
    range: Range<u64>,
    check: Check,
}

/// Which gaps between short runs direct I/O reads, and writes back, to move many runs at once.
pub struct Gaps {
    /// Only shorter gaps are crossed. A shorter run could lie in another writer's gap, so it is
    /// written under a lock even if it is whole sectors.
    pub limit: u64,
    /// False if a gap may have bytes of something else, whose writer takes no lock.
    pub are_own: bool,
    /// Where the pool's memories start, ascending. What lies between them is not ours.
    pub starts: Vec<u64>,
}

enum Check {
    /// The file was opened by its path.
    Stamp(Arc<Stamped>),
    /// The file is the caller's.
    Losses(Losses),
}

impl Section {
    /// `range` spans the pool's bytes. `stamped` is the file's, if it was opened by its path.
    pub fn new(
        file: Arc<File>,
        stamped: Option<Arc<Stamped>>,
        range: Range<u64>,
        direct: Option<Alignment>,
        gaps: Gaps,
    ) -> Result<Self> {
        let check = match stamped {
            Some(stamped) => Check::Stamp(stamped),
            None => Check::Losses(Losses::new(&file, range.clone())?),
        };
        Ok(Self { file, direct, gaps, range, check })
    }

    /// As `before_write`, if that need not wait for the disk and would succeed.
    pub fn before_write_at_once(&self) -> Option<Sight> {
        match &self.check {
            Check::Stamp(stamped) => (!stamped.awaits_stamp()
                && stamped.passes_at_once(&self.file))
            .then_some(Sight { end: stamped.offset, cuts: 0 }),
            Check::Losses(losses) => losses.look_at_once(&self.file),
        }
    }

    /// Keeps a write out of a file that is not the pool's any more, and says where it must stop.
    pub fn before_write(&self) -> Result<Sight> {
        match &self.check {
            Check::Stamp(stamped) => {
                stamped.prepare_write(&self.file).map(|()| Sight { end: stamped.offset, cuts: 0 })
            }
            Check::Losses(losses) => losses.look(&self.file),
        }
    }

    /// `before` is from before the first of the writes.
    pub fn after_write(
        &self,
        before: Sight,
        written: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        match &self.check {
            Check::Stamp(stamped) => {
                stamped.check(&self.file).inspect_err(|_| stamped.void_if_cut(&self.file))
            }
            Check::Losses(losses) => losses.note_write(&self.file, before.cuts, written),
        }
    }

    /// The parts of these ranges that did not hold the pool's bytes. After an error, none did.
    /// For a read that `is_verified`, a caller's file has lost only what lies past its end.
    pub fn after_read(
        &self,
        read: impl Iterator<Item = Range<u64>>,
        is_verified: bool,
    ) -> Result<Vec<Range<u64>>> {
        match &self.check {
            Check::Stamp(stamped) => stamped.check(&self.file).map(|()| Vec::new()),
            Check::Losses(losses) => {
                let end = losses.look(&self.file)?.end;
                let from = if is_verified { end } else { 0 };
                let read = read.map(|range| range.start.max(from)..range.end);
                Ok(losses.among(read.filter(|range| !range.is_empty())))
            }
        }
    }

    /// Does not wait for the disk. If true, `after_read` and `after_write` have nothing to do.
    pub fn is_whole_at_once(&self) -> bool {
        match &self.check {
            Check::Stamp(stamped) => stamped.passes_at_once(&self.file),
            Check::Losses(losses) => {
                losses.look_at_once(&self.file).is_some_and(|now| now.cuts == 0)
            }
        }
    }

    /// Whether some of the pool's bytes are known to be lost while others can still be used.
    pub fn is_partly_lost(&self) -> bool {
        matches!(&self.check, Check::Losses(losses) if !losses.is_empty())
    }

    fn check_whole(&self) -> Result<()> {
        let lost = self.after_read(std::iter::once(self.range.clone()), false)?;
        lost.first().map_or(Ok(()), |range| Err(self.loss_at(range.start)))
    }

    pub fn loss_at(&self, offset: u64) -> Error {
        let is_short = self.file.size().is_ok_and(|size| size <= offset);
        let reason = if is_short { "the file ends early" } else { "a truncation destroyed it" };
        Error::Io(format!("{} has lost byte {offset}: {reason}", self.file.name))
    }

    /// Checks the file around I/O that is not a `Batch`. Any loss fails all of it.
    pub fn checking(&self, direction: Direction, io: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check_whole()?;
        let before = (direction == Direction::Write).then(|| self.before_write()).transpose()?;
        let moved = io();
        before.map_or(Ok(()), |before| self.after_write(before, std::iter::empty()))?;
        self.check_whole().and(moved)
    }

    /// Makes every write that has ended durable, and fails if any may be lost.
    pub fn sync(&self) -> Result<()> {
        self.file.sync()?;
        self.check_whole()
    }
}
