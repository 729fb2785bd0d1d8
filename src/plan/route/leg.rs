//! Where a hop starts and ends, and what that means for one chunk.

use crate::plan::chunks::{Chunk, Placement};
use crate::plan::copies::{Plan, Source};
use crate::plan::strided::End;
use std::sync::Arc;

/// A place where a chunk's bytes lie on their way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waypoint {
    Pool(End),
    /// The chunk's slot of staging, laid out like one of the ends or else in logical order.
    Slot(Option<End>),
    /// Between two files: the slot's second half, laid out like the destination. If both files have
    /// the chunk in the same order, it is the first half, and the hop to it is left out.
    Reordered,
}

impl Waypoint {
    /// `slot` is where the chunk's staging starts, if it has any.
    pub fn locate(self, chunk: &Chunk, slot: u64) -> Placement {
        match self {
            Self::Pool(end) => chunk.end(end),
            Self::Slot(mirrored) => chunk.packed(slot, mirrored),
            Self::Reordered => {
                let as_read = chunk.packed(slot, Some(End::Src));
                if as_read == chunk.packed(slot, Some(End::Dst)) {
                    as_read
                } else {
                    chunk.packed(slot + chunk.bytes(), Some(End::Dst))
                }
            }
        }
    }
}

/// One step of a pipeline's route, which every chunk takes.
#[derive(Clone, Copy, Debug)]
pub struct Hop<How> {
    pub from: Waypoint,
    pub to: Waypoint,
    /// For a fill's first hop, the pattern.
    pub source: Source,
    pub how: How,
}

/// One chunk's pass over one hop.
pub struct Leg {
    pub chunk: Arc<Chunk>,
    pub from: Placement,
    pub to: Placement,
    source: Source,
}

impl<How> Hop<How> {
    /// `None` if it has nothing to move of this chunk.
    pub fn leg(&self, chunk: &Arc<Chunk>, slot: u64) -> Option<Leg> {
        if chunk.bytes() == 0 {
            return None;
        }
        let from = self.from.locate(chunk, slot);
        let to = self.to.locate(chunk, slot);
        if self.to == Waypoint::Reordered && from == to {
            return None;
        }
        Some(Leg { chunk: chunk.clone(), from, to, source: self.source })
    }

    pub fn by<Other>(self, how: Other) -> Hop<Other> {
        Hop { from: self.from, to: self.to, source: self.source, how }
    }
}

impl Leg {
    pub fn plan(&self) -> Plan {
        Plan { source: self.source, copies: self.chunk.copies(&self.from, &self.to) }
    }
}
