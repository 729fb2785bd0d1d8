//! Pairs the blocks of a source with those of a destination, whose pages may differ.

use super::strided::{End, Side, gcd};
use crate::layout::{Piece, PlaneShape, SKIPPED, Selection};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;

/// Pairs of blocks that all exchange equally many tokens. There is at least one.
pub struct Pairing<'a> {
    pub entries: Entries,
    /// Of the source and of the destination.
    ids: [Cow<'a, [u32]>; 2],
    /// Where the tokens start in each block, beyond the cut's own start. Empty if nowhere beyond.
    offsets: [Vec<u32>; 2],
    pub cut: Cut,
}

/// Tokens that lie in one block on either side, and where they start in each.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cut {
    pub src_token: u32,
    pub dst_token: u32,
    pub tokens: u32,
}

/// Where some source blocks stand in the caller's id list.
#[derive(Clone)]
pub enum Entries {
    From(usize),
    Listed(Vec<usize>),
}

/// Which pairs go together, where the two pages differ.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grouping {
    /// Those with the same cut. The ids of a copy are then the pools' own.
    ByCut,
    /// Those with equally many tokens, so that a long page and a short one make one copy.
    ByLength,
}

#[derive(Default)]
struct Group {
    src_entries: Vec<usize>,
    ids: [Vec<u32>; 2],
    offsets: [Vec<u32>; 2],
}

impl Entries {
    pub fn get(&self, block: usize) -> usize {
        match self {
            Self::From(first) => first + block,
            Self::Listed(entries) => entries[block],
        }
    }
}

impl Pairing<'_> {
    /// One end of a copy between planes of that shape, with room for `room` of them.
    pub fn side(&self, end: End, shape: PlaneShape, room: usize) -> Side {
        let mut side = Side {
            ids: self.ids[end as usize].to_vec(),
            planes: Vec::with_capacity(room),
            block_stride: shape.block_stride,
            strides: [shape.token_stride, shape.head_stride],
        };
        // The offsets go into the ids, which then count in a unit smaller than a block.
        let offsets = &self.offsets[end as usize];
        let step = offsets.iter().fold(0, |step, offset| gcd(step, u64::from(*offset)));
        if step > 0 {
            let step_bytes = step / u64::from(shape.tokens_per_cell) * shape.token_stride;
            let unit = gcd(shape.block_stride, step_bytes);
            let per_block = shape.block_stride / unit;
            let per_step = step_bytes / unit;
            for (id, offset) in side.ids.iter_mut().zip(offsets) {
                *id = (u64::from(*id) * per_block + u64::from(*offset) / step * per_step) as u32;
            }
            side.block_stride = unit;
        }
        side
    }
}

/// Whether an id can name any row of cells in the selection's planes.
fn ids_can_name_rows(selection: &Selection) -> bool {
    let layout = selection.layout;
    selection.planes().all(|(_, plane)| {
        let PlaneShape { block_stride, token_stride, tokens_per_cell, .. } = plane.shape;
        let last_row = u64::from(layout.blocks - 1) * block_stride
            + u64::from(layout.tokens / tokens_per_cell - 1) * token_stride;
        last_row / gcd(block_stride, token_stride).max(1) < u64::from(SKIPPED)
    })
}

/// Cuts the selected tokens wherever either side moves to its next block. A pair with a skipped
/// block is left out.
pub fn pair_blocks<'a>(
    src: &Selection<'a>,
    dst: &Selection<'a>,
    grouping: Grouping,
) -> Vec<Pairing<'a>> {
    if src.is_empty() {
        return Vec::new();
    }
    if src.pairs_with(dst) && !src.has_skips && !dst.has_skips {
        let pair = |(from, to): (Piece, Piece)| Pairing {
            entries: Entries::From(from.entries.start),
            ids: [src.ids[from.entries].into(), dst.ids[to.entries].into()],
            offsets: Default::default(),
            cut: Cut {
                src_token: from.tokens.start,
                dst_token: to.tokens.start,
                tokens: from.tokens.end - from.tokens.start,
            },
        };
        return src.pieces().zip(dst.pieces()).map(pair).collect();
    }
    let by_length =
        grouping == Grouping::ByLength && ids_can_name_rows(src) && ids_can_name_rows(dst);
    // The cuts repeat, so there are at most as many kinds of pair as tokens in the two pages.
    let mut groups = BTreeMap::<Cut, Group>::new();
    for_each_pair(src, dst, |cut, [src_entry, dst_entry]| {
        let key = if by_length { Cut { src_token: 0, dst_token: 0, ..cut } } else { cut };
        let group = groups.entry(key).or_default();
        group.src_entries.push(src_entry);
        group.ids[0].push(src.ids[src_entry]);
        group.ids[1].push(dst.ids[dst_entry]);
        if by_length {
            group.offsets[0].push(cut.src_token);
            group.offsets[1].push(cut.dst_token);
        }
    });
    let pair = |(cut, group): (Cut, Group)| Pairing {
        entries: Entries::Listed(group.src_entries),
        ids: group.ids.map(Cow::Owned),
        offsets: group.offsets,
        cut,
    };
    groups.into_iter().map(pair).collect()
}

/// Visits the cuts in order, each with the entries of its two blocks, unless one of them is skipped.
fn for_each_pair(src: &Selection, dst: &Selection, mut visit: impl FnMut(Cut, [usize; 2])) {
    let src_page = u64::from(src.layout.tokens);
    let dst_page = u64::from(dst.layout.tokens);
    let mut from = src.tokens.start;
    let mut to = dst.tokens.start;
    while from < src.tokens.end {
        let src_token = from % src_page;
        let dst_token = to % dst_page;
        let tokens = (src_page - src_token).min(dst_page - dst_token).min(src.tokens.end - from);
        let cut =
            Cut { src_token: src_token as u32, dst_token: dst_token as u32, tokens: tokens as u32 };
        let entries = [(from / src_page) as usize, (to / dst_page) as usize];
        if src.ids[entries[0]] != SKIPPED && dst.ids[entries[1]] != SKIPPED {
            visit(cut, entries);
        }
        from += tokens;
        to += tokens;
    }
}

/// The tokens that move, counted from the first selected one. They are in several ranges only if a
/// block may be skipped in part.
pub fn moved_tokens(src: &Selection, dst: &Selection) -> Vec<Range<u64>> {
    if src.is_empty() || src.pairs_with(dst) || !(src.has_skips || dst.has_skips) {
        return std::iter::once(0..src.tokens.end - src.tokens.start).collect();
    }
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for_each_pair(src, dst, |cut, [entry, _]| {
        let in_block = entry as u64 * u64::from(src.layout.tokens) + u64::from(cut.src_token);
        let start = in_block - src.tokens.start;
        let end = start + u64::from(cut.tokens);
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = end,
            _ => ranges.push(start..end),
        }
    });
    ranges
}

/// The two lists of ids, with `SKIPPED` also for each block whose partners are all skipped. Both
/// selections have equally many tokens.
pub fn spread_skips(src: &Selection, dst: &Selection) -> [Vec<u32>; 2] {
    let ends = [src, dst];
    let mut lists = ends.map(|end| {
        let mut ids = end.ids.to_vec();
        end.pieces().for_each(|piece| ids[piece.entries].fill(SKIPPED));
        ids
    });
    for_each_pair(src, dst, |_, entries| {
        for ((list, end), entry) in lists.iter_mut().zip(ends).zip(entries) {
            list[entry] = end.ids[entry];
        }
    });
    lists
}
