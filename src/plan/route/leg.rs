//! Where a hop starts and ends, and what that means for one chunk.

use crate::plan::chunks::{Chunk, PACKED_ALIGNMENT, PackedPlaces, Placement};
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
    /// These two have the chunk's packed bytes.
    PackedPool(End),
    /// With `is_second`, they follow the unpacked ones in the slot.
    PackedSlot {
        is_second: bool,
    },
    /// As the first of those, with room for the whole sectors, of that size, that have the bytes in the source's file.
    PackedSectors(u64),
}

impl Waypoint {
    /// `slot` is where the chunk's staging starts, if it has any.
    pub fn locate(self, chunk: &Chunk, slot: u64) -> Placement {
        let packed = || chunk.as_packed.as_ref().expect("an end is packed");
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
            Self::PackedPool(end) => packed().end(end),
            Self::PackedSlot { is_second } => {
                let before = if is_second { chunk.bytes() } else { 0 };
                packed().side_by_side(slot + before.next_multiple_of(PACKED_ALIGNMENT), 1)
            }
            Self::PackedSectors(sector) => packed().side_by_side(slot, sector),
        }
    }

    fn is_packed(self) -> bool {
        matches!(self, Self::PackedPool(_) | Self::PackedSlot { .. } | Self::PackedSectors(_))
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
    /// Present if it packs or unpacks. `from` and `to` are then both its unpacked end.
    pub packed: Option<PackedPlaces>,
    /// For the last leg on the host, the entries that an earlier one has lost.
    pub lost: Vec<usize>,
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
        let (chunk, packed, from, to) = match [self.from, self.to].map(Waypoint::is_packed) {
            [false, false] => (chunk, None, from, to),
            [true, true] => (chunk.as_packed.as_ref()?, None, from, to),
            [true, false] => (chunk, Some(PackedPlaces::of(&from)), to.clone(), to),
            [false, true] => (chunk, Some(PackedPlaces::of(&to)), from.clone(), from),
        };
        Some(Leg { chunk: chunk.clone(), from, to, source: self.source, packed, lost: Vec::new() })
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
