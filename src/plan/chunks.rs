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
        let planes = (lead.layers.len() * lead.roles.len()) as u64;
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
        let [lead, other] = [lead, other].map(|side| side.narrowed(tokens.clone()));
        let [lead, other] = [(&lead, 0), (&other, 1)]
            .map(|(selection, end)| Placed { selection, bases: &self.ends[end].bases });

        let cut = |mut part: Part| {
            let [first, end] = [planes.start, planes.end]
                .map(|edge| part.planes.partition_point(|plane| u64::from(*plane) < edge));
            let planes = first as u64..end as u64;
            part.planes = part.planes[first..end].to_vec();
            let bytes = bytes.start..bytes.end.min(part.copy.run);
            (!planes.is_empty() && !bytes.is_empty()).then(|| {
                part.copy = part.copy.cut([
                    0..part.copy.blocks() as u64,
                    planes,
                    0..part.copy.counts[0],
                    heads.clone(),
                    bytes,
                ]);
                if self.leading == End::Dst {
                    std::mem::swap(&mut part.copy.src, &mut part.copy.dst);
                }
                part
            })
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
        let (mut copies, mut pieces) = (Vec::new(), Vec::new());
        for (index, (part, side)) in self.parts.iter().zip(placement).enumerate() {
            copies.push((
                part.copy.between(side.clone(), side.clone()).with_axes_folded(),
                part.planes.clone(),
            ));
            pieces.extend(
                (0..part.copy.blocks())
                    .map(|block| (part.entries.get(block), part.token, index, block)),
            );
        }
        pieces.sort_unstable();
        Contents { copies, pieces }
    }
}

pub struct Contents {
    /// Each with where its planes stand among the selected ones.
    copies: Vec<(Strided, Vec<u32>)>,
    /// Entry and first token, then the copy and the block within it; ascending.
    pieces: Vec<(usize, u32, usize, usize)>,
}

impl Contents {
    /// Visits the (address, size) ranges of one block of the leading end, in logical order.
    pub fn for_each_range(&self, entry: usize, mut visit: impl FnMut(u64, u64)) {
        let [first, end] =
            [entry, entry + 1].map(|entry| self.pieces.partition_point(|piece| piece.0 < entry));
        let mut stretches = Vec::new();
        for &(_, token, copy, block) in &self.pieces[first..end] {
            stretches.extend(
                self.copies[copy]
                    .1
                    .iter()
                    .enumerate()
                    .map(|(own, plane)| (*plane, token, copy, block, own)),
            );
        }
        stretches.sort_unstable();
        for (.., copy, block, plane) in stretches {
            self.copies[copy]
                .0
                .for_each_run_in(block, plane, |address, _, size| visit(address, size));
        }
    }
}
