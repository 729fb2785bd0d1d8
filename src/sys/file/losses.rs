//! Tracks which bytes of a caller's file a truncation has destroyed. There is no room for a stamp,
//! so canaries notice the truncation, and the size and holes that it leaves show how far it went.

use super::canary::Canary;
use super::handle::File;
use crate::error::{Result, bail};
use parking_lot::RwLock;
use rangemap::RangeSet;
use std::ops::Range;
use std::os::unix::fs::FileExt;

/// A cut inside a block of the file system leaves zeros up to its end, and no hole. None is larger.
const LARGEST_BLOCK: u64 = 64 << 10;

pub struct Losses {
    /// The pool's bytes.
    range: Range<u64>,
    state: RwLock<State>,
}

struct State {
    sight: Sight,
    /// The canaries on the first and on the last of the pool's pages that the file has.
    first: Option<Canary>,
    last: Option<Canary>,
    /// Destroyed, and not written since.
    lost: RangeSet<u64>,
    /// What was written during a truncation may or may not have outlasted it.
    was_cut_during_write: bool,
}

/// The file as it was at one look.
#[derive(Clone, Copy)]
pub struct Sight {
    /// No write may pass this. One that grew the file would hide that it is short.
    pub end: u64,
    /// How many truncations have been noticed.
    pub cuts: u64,
}

fn is_gone(canary: &Option<Canary>) -> bool {
    canary.as_ref().is_some_and(|canary| !canary.is_intact())
}

impl Losses {
    pub fn new(file: &File, range: Range<u64>) -> Result<Self> {
        let state = State {
            sight: Sight { end: range.end, cuts: 0 },
            first: Canary::new(file, range.start)?,
            last: Canary::new(file, range.end - 1)?,
            lost: RangeSet::new(),
            was_cut_during_write: false,
        };
        Ok(Self { range, state: RwLock::new(state) })
    }

    fn end_in(&self, file: &File) -> Result<u64> {
        Ok(file.size()?.clamp(self.range.start, self.range.end))
    }

    fn is_current(&self, file: &File, state: &State) -> bool {
        !state.was_cut_during_write
            && self.end_in(file) == Ok(state.sight.end)
            && !is_gone(&state.last)
    }

    /// Does not wait for the disk. `None` means that only `look` can tell.
    pub fn look_at_once(&self, file: &File) -> Option<Sight> {
        let state = self.state.try_read()?;
        self.is_current(file, &state).then_some(state.sight)
    }

    /// Notes what has happened to the file since the last look.
    pub fn look(&self, file: &File) -> Result<Sight> {
        if let Some(sight) = self.look_at_once(file) {
            return Ok(sight);
        }
        let mut state = self.state.write();
        if state.was_cut_during_write {
            bail!(
                Io,
                "{} was truncated during a write, so none of its blocks can be trusted",
                file.name
            );
        }
        // The new canaries come first, so that no truncation falls between them and the old ones.
        let (start, end) = (self.range.start, self.end_in(file)?);
        let canary = |byte| if end > start { Canary::new(file, byte) } else { Ok(None) };
        let first = canary(start)?;
        let last = canary(end.saturating_sub(1))?;
        let is_cut = is_gone(&state.last);
        if is_cut {
            let destroyed = self.destroyed(file, &state, end);
            state.lost.extend(destroyed);
        }
        if end < self.range.end {
            state.lost.insert(end..self.range.end);
        }
        let cuts = state.sight.cuts + u64::from(is_cut || end < state.sight.end);
        state.sight = Sight { end, cuts };
        state.first = first;
        state.last = last;
        Ok(state.sight)
    }

    /// What a truncation may have destroyed before `end`, where the file ends today.
    fn destroyed(&self, file: &File, state: &State, end: u64) -> Vec<Range<u64>> {
        let has_regrown = state.last.as_ref().is_some_and(|last| last.offset < end);
        // Holes do not show where the cut was then: zeros that were written back are none, nor is
        // reserved space that has been read.
        if is_gone(&state.first) || has_regrown {
            return vec![self.range.clone()];
        }
        let holes = file.holes(self.range.start..end);
        holes.into_iter().map(|hole| start_of_zeros(file, hole.start)..hole.end).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.state.try_read().is_some_and(|state| state.lost.is_empty())
    }

    /// The lost parts of these ranges.
    pub fn among(&self, ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
        let state = self.state.read();
        let mut found = Vec::new();
        for range in ranges {
            let clip = |lost: &Range<u64>| lost.start.max(range.start)..lost.end.min(range.end);
            found.extend(state.lost.overlapping(&range).map(clip));
        }
        found
    }

    /// Ends a write of these ranges, which began when `cuts` truncations had been noticed.
    pub fn note_write(
        &self,
        file: &File,
        cuts: u64,
        written: impl Iterator<Item = Range<u64>>,
    ) -> Result<()> {
        if self.look(file)?.cuts == cuts && self.is_empty() {
            return Ok(());
        }
        let mut state = self.state.write();
        state.was_cut_during_write |= state.sight.cuts != cuts;
        written.for_each(|range| state.lost.remove(range));
        drop(state);
        self.look(file).map(drop)
    }
}

/// Where the zeros start that lead up to a hole.
fn start_of_zeros(file: &File, hole: u64) -> u64 {
    let start = hole.saturating_sub(LARGEST_BLOCK);
    let mut bytes = vec![0; (hole - start) as usize];
    // What cannot be read stays zero, and counts as lost.
    let _ = file.buffered.read_exact_at(&mut bytes, start);
    start + bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last as u64 + 1)
}
