//! Cuts an operation into chunks of bounded size, for a pipeline.
//!
//! One end *leads*: the one whose blocks are hashed and reported. A chunk is some whole blocks of that
//! end, or else one stretch of a single block, and chunks come in logical order. So digests can be
//! computed as the chunks go by, whatever the two layouts are.

use super::blocks::Placed;
use super::copies::{Part, Pattern, parts};
use super::strided::{End, Side, Strided};
use super::tiling::{Limits, Tiling};
use crate::layout::{Layout, SavedSelection};
use std::ops::Range;
use std::sync::Arc;

/// A `Placed` that borrows nothing.
pub struct Saved {
    layout: Arc<Layout>,
    selection: SavedSelection,
    bases: Vec<u64>,
}

impl Saved {
    /// `layout` is the one that `placed` selects from.
    pub fn new(layout: Arc<Layout>, placed: Placed) -> Self {
        Self { layout, selection: placed.selection.save(), bases: placed.bases.to_vec() }
    }
}

pub struct Chunks {
    /// The leading one first.
    ends: [Saved; 2],
    leading: End,
    pattern: Option<Pattern>,
    /// The first entry of the leading id list that has anything selected.
    first_entry: usize,
    /// The fewest tokens in a cell, so that each such step has at most one row of cells in any plane.
    token_step: u64,
    /// Over entries, planes, steps of tokens, heads and the bytes of a cell; `None` if nothing is selected.
    tiling: Option<Tiling>,
}

pub struct Chunk {
    /// Of the leading end's id list.
    pub entries: Range<usize>,
    /// Whether this chunk has the first bytes of its blocks, and whether it has the last.
    pub begins: bool,
    pub ends: bool,
    parts: Vec<Part>,
}

impl Chunks {
    /// Each chunk has at most `bytes`, or with `whole_blocks` at least one block. A fill's source leads.
    pub fn new(
        mut ends: [Saved; 2],
        leading: End,
        pattern: Option<Pattern>,
        bytes: u64,
        whole_blocks: bool,
    ) -> Self {
        ends.swap(0, leading as usize);
        let lead = ends[0].selection.of(&ends[0].layout);
        let page = u64::from(lead.layout.tokens);
        let entries = lead.tokens.start / page..lead.tokens.end.div_ceil(page);
        let cell = lead.planes().map(|(_, plane)| plane.shape.cell).max().unwrap_or(0);
        let token_step =
            lead.planes().map(|(_, plane)| plane.shape.tokens_per_cell.into()).min().unwrap_or(1);
        let planes = lead.planes().count() as u64;
        let extents = [
            entries.end - entries.start,
            planes,
            page.min(lead.token_count()).div_ceil(token_step),
            lead.heads.len() as u64,
            cell,
        ];
        let block = extents[1..].iter().copied().fold(1, u64::saturating_mul);
        let bytes = if whole_blocks { bytes.max(block) } else { bytes };
        let tiling = (!lead.is_empty()).then(|| Tiling::over(extents, Limits::bytes(bytes)));
        Self { first_entry: entries.start as usize, token_step, tiling, pattern, leading, ends }
    }

    pub fn count(&self) -> usize {
        self.tiling.map_or(0, |tiling| tiling.count())
    }

    /// `index` is below `count()`.
    pub fn get(&self, index: usize) -> Chunk {
        let tiling = self.tiling.expect("there is a chunk");
        let window = tiling.ranges(index);
        let [entries, planes, tokens, heads, bytes] = window.clone();
        let entries =
            self.first_entry + entries.start as usize..self.first_entry + entries.end as usize;
        let [lead, other] = self.ends.each_ref().map(|end| end.selection.of(&end.layout));

        // The window's tokens count from the first one selected in each block.
        let at = |entry: usize, steps: u64| {
            let selected = lead.tokens_of(entry);
            entry as u64 * u64::from(lead.layout.tokens)
                + (u64::from(selected.start) + steps * self.token_step).min(selected.end.into())
        };
        let tokens = at(entries.start, tokens.start) - lead.tokens.start
            ..at(entries.end - 1, tokens.end) - lead.tokens.start;
        let lead = Placed { selection: &lead.narrowed(tokens.clone()), bases: &self.ends[0].bases };
        let other = Placed { selection: &other.narrowed(tokens), bases: &self.ends[1].bases };

        let cut = |mut part: Part| {
            let [first, end] = [planes.start, planes.end]
                .map(|edge| part.planes.partition_point(|plane| u64::from(*plane) < edge));
            let planes = first as u64..end as u64;
            part.planes = part.planes[first..end].to_vec();
            let bytes = bytes.start..bytes.end.min(part.copy.run);
            if planes.is_empty() || bytes.is_empty() {
                return None;
            }
            let blocks = 0..part.copy.blocks() as u64;
            let rows = 0..part.copy.counts[0];
            part.copy = part.copy.cut([blocks, planes, rows, heads.clone(), bytes]);
            if self.leading == End::Dst {
                std::mem::swap(&mut part.copy.src, &mut part.copy.dst);
            }
            Some(part)
        };
        Chunk {
            entries,
            begins: window[1..].iter().all(|range| range.start == 0),
            ends: window
                .iter()
                .zip(tiling.extents())
                .skip(1)
                .all(|(range, extent)| range.end == extent),
            parts: parts(lead, other, self.pattern).into_iter().filter_map(cut).collect(),
        }
    }
}

/// A place that holds a chunk's bytes: one side for each of its parts.
pub type Placement = Vec<Side>;

impl Chunk {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.copy.bytes()).sum()
    }

    pub fn end(&self, end: End) -> Placement {
        self.parts.iter().map(|part| part.copy.side(end).clone()).collect()
    }

    /// In the `bytes()` from `buffer` on, laid out like one of the ends or else in logical order.
    pub fn packed(&self, mut buffer: u64, mirrored: Option<End>) -> Placement {
        let pack = |Part { copy, .. }: &Part| {
            buffer += copy.bytes();
            copy.packed(buffer - copy.bytes(), mirrored)
        };
        self.parts.iter().map(pack).collect()
    }

    pub fn copies(&self, from: &Placement, to: &Placement) -> Vec<Strided> {
        let sides = from.iter().cloned().zip(to.iter().cloned());
        self.parts
            .iter()
            .zip(sides)
            .map(|(part, (from, to))| part.copy.between(from, to).simplified())
            .collect()
    }

    /// Where each block's bytes are in a placement.
    pub fn contents(&self, placement: &Placement) -> Contents {
        let mut contents = Contents { parts: Vec::new(), shares: Vec::new() };
        for (index, (part, side)) in self.parts.iter().zip(placement).enumerate() {
            let copy = part.copy.between(side.clone(), side.clone()).with_axes_folded();
            contents.parts.push(PlacedPart { copy, planes: part.planes.clone() });
            for block in 0..part.copy.blocks() {
                let entry = part.entries.get(block);
                contents.shares.push(Share { entry, token: part.token, part: index, block });
            }
        }
        contents.shares.sort_unstable();
        contents
    }
}

/// Where the bytes of each of a chunk's blocks lie.
pub struct Contents {
    parts: Vec<PlacedPart>,
    /// Ascending.
    shares: Vec<Share>,
}

struct PlacedPart {
    /// From the placement onto itself.
    copy: Strided,
    /// Where each of the copy's planes stands among the selected ones.
    planes: Vec<u32>,
}

/// What one part has of one block of the leading end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    entry: usize,
    token: u32,
    part: usize,
    /// Among the part's blocks.
    block: usize,
}

/// One plane of a share. These sort into logical order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SharePlane {
    selected_plane: u32,
    share: Share,
    /// Among the part's planes.
    plane: usize,
}

impl Contents {
    /// Visits the (address, size) ranges of one block of the leading end, in logical order.
    pub fn for_each_range(&self, entry: usize, mut visit: impl FnMut(u64, u64)) {
        let first = self.shares.partition_point(|share| share.entry < entry);
        let mut planes = Vec::new();
        for &share in self.shares[first..].iter().take_while(|share| share.entry == entry) {
            let selected = self.parts[share.part].planes.iter().enumerate();
            planes.extend(selected.map(|(plane, &selected_plane)| SharePlane {
                selected_plane,
                share,
                plane,
            }));
        }
        planes.sort_unstable();
        for SharePlane { share, plane, .. } in planes {
            let copy = &self.parts[share.part].copy;
            copy.for_each_run_in(share.block, plane, |address, _, size| visit(address, size));
        }
    }
}
