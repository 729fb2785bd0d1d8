//! Tracks which bytes of a caller's file a truncation has destroyed. There is no room for a stamp,
//! so canaries (marked private copies of its pages) notice the truncation, and the size and holes
//! that it leaves show how far it went.

use crate::error::{Result, bail};
use crate::sys::file::{Canary, File};
use parking_lot::RwLock;
use rangemap::RangeSet;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// The largest block of any file system. A truncation inside a block leaves zeros up to the block's
/// end, and no hole.
const LARGEST_BLOCK: u64 = 64 << 10;

pub struct Losses {
    /// The pool's bytes.
    range: Range<u64>,
    known: RwLock<Known>,
}

struct Known {
    state: FileState,
    /// The canaries on the first and on the last of the pool's pages that the file has.
    first: Option<Canary>,
    last: Option<Canary>,
    /// Destroyed, and not written since.
    lost: RangeSet<u64>,
    /// What was written during a truncation may or may not have outlasted it.
    was_truncated_during_write: bool,
}

/// The file as it was when it was last checked.
#[derive(Clone, Copy)]
pub struct FileState {
    /// No write may pass this. One that grew the file would hide that it is short.
    pub end: u64,
    /// How many truncations have been noticed.
    pub truncations: u64,
}

fn is_gone(canary: &Option<Canary>) -> bool {
    canary.as_ref().is_some_and(|canary| !canary.is_intact())
}

impl Losses {
    pub fn new(file: &File, range: Range<u64>) -> Result<Self> {
        let known = Known {
            state: FileState { end: range.end, truncations: 0 },
            first: Canary::new(file, range.start)?,
            last: Canary::new(file, range.end - 1)?,
            lost: RangeSet::new(),
            was_truncated_during_write: false,
        };
        Ok(Self { range, known: RwLock::new(known) })
    }

    fn end_in(&self, file: &File) -> Result<u64> {
        Ok(file.size()?.clamp(self.range.start, self.range.end))
    }

    fn is_current(&self, file: &File, known: &Known) -> bool {
        !known.was_truncated_during_write
            && self.end_in(file) == Ok(known.state.end)
            && !is_gone(&known.last)
    }

    /// Does not wait for the disk. `None` means that only `refresh` can tell.
    pub fn state_at_once(&self, file: &File) -> Option<FileState> {
        let known = self.known.try_read()?;
        self.is_current(file, &known).then_some(known.state)
    }

    /// Notes what has happened to the file since it was last checked.
    pub fn refresh(&self, file: &File) -> Result<FileState> {
        if let Some(state) = self.state_at_once(file) {
            return Ok(state);
        }
        let mut known = self.known.write();
        if known.was_truncated_during_write {
            bail!(
                Io,
                "{} was truncated during a write, so none of its blocks can be trusted",
                file.name
            );
        }
        // The new canaries come first, so that no truncation falls between them and the old ones.
        let start = self.range.start;
        let end = self.end_in(file)?;
        let canary = |byte| if end > start { Canary::new(file, byte) } else { Ok(None) };
        let first = canary(start)?;
        let last = canary(end.saturating_sub(1))?;
        let is_truncated = is_gone(&known.last);
        if is_truncated {
            let destroyed = self.destroyed(file, &known, end);
            known.lost.extend(destroyed);
        }
        if end < self.range.end {
            known.lost.insert(end..self.range.end);
        }
        let truncations =
            known.state.truncations + u64::from(is_truncated || end < known.state.end);
        known.state = FileState { end, truncations };
        known.first = first;
        known.last = last;
        Ok(known.state)
    }

    /// What a truncation may have destroyed before `end`, where the file ends now.
    fn destroyed(&self, file: &File, known: &Known, end: u64) -> Vec<Range<u64>> {
        let has_regrown = known.last.as_ref().is_some_and(|last| last.offset < end);
        // In these cases holes do not show where the truncation was: zeros that were written back
        // do not count as a hole, nor does reserved space that has been read.
        if is_gone(&known.first) || has_regrown {
            return vec![self.range.clone()];
        }
        let holes = file.holes(self.range.start..end);
        holes.into_iter().map(|hole| start_of_zeros(file, hole.start)..hole.end).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.known.try_read().is_some_and(|known| known.lost.is_empty())
    }

    /// The lost parts of these ranges.
    pub fn among(&self, ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
        let known = self.known.read();
        let mut found = Vec::new();
        for range in ranges {
            let clip = |lost: &Range<u64>| lost.start.max(range.start)..lost.end.min(range.end);
            found.extend(known.lost.overlapping(&range).map(clip));
        }
        found
    }

    /// Ends a write of these ranges, given the count of `truncations` from before it began.
    pub fn note_write(
        &self,
        file: &File,
        truncations: u64,
        written: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        if self.refresh(file)?.truncations == truncations && self.is_empty() {
            return Ok(());
        }
        let mut known = self.known.write();
        known.was_truncated_during_write |= known.state.truncations != truncations;
        for range in written {
            known.lost.remove(range);
        }
        drop(known);
        self.refresh(file)?;
        Ok(())
    }
}

/// Where the zeros start that lead up to a hole.
fn start_of_zeros(file: &File, hole: u64) -> u64 {
    let start = hole.saturating_sub(LARGEST_BLOCK);
    let mut bytes = vec![0; (hole - start) as usize];
    // What cannot be read stays zero, and counts as lost.
    let _ = file.buffered.read_exact_at(&mut bytes, start);
    match bytes.iter().rposition(|byte| *byte != 0) {
        Some(last) => start + last as u64 + 1,
        None => start,
    }
}
