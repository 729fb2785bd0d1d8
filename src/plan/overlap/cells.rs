//! Finds a clash among pools that have the same cells in the same bytes.

use super::clash::{BlockRef, Clash, EndRef};
use crate::layout::{IdSet, Layout, SKIPPED};
use crate::plan::strided::End;
use std::ops::Range;

const AXES: usize = 4;

/// The cells that one end selects in one block.
struct Cells {
    id: u32,
    block: BlockRef,
    /// Layers, roles, tokens and heads.
    ranges: [Range<u32>; AXES],
}

pub(super) fn find(ends: &[EndRef]) -> Option<Clash> {
    let layout = ends[0].blocks.selection.layout;
    let blocks = ends.iter().map(|end| end.blocks.selection.layout.blocks).max()?;
    let ids_of = |wanted: End| {
        let lists = ends.iter().filter(move |it| it.end == wanted);
        lists.flat_map(|it| it.blocks.selection.ids).copied().filter(|id| *id != SKIPPED)
    };
    let written_ids: Vec<u32> = ids_of(End::Dst).collect();
    let written = IdSet::of(blocks, &written_ids);
    if written.len() == written_ids.len() && !ids_of(End::Src).any(|id| written.contains(id)) {
        return None;
    }

    let mut all = Vec::new();
    for end in ends {
        let selection = &end.blocks.selection;
        for piece in selection.pieces() {
            for entry in piece.entries.filter(|entry| written.contains(selection.ids[*entry])) {
                let ranges = [&selection.layers, &selection.roles, &piece.tokens, &selection.heads];
                let ranges = ranges.map(Range::clone);
                all.push(Cells { id: selection.ids[entry], block: end.block(entry), ranges });
            }
        }
    }
    all.sort_by_key(|cells| cells.id);
    all.chunk_by_mut(|one, next| one.id == next.id).find_map(|block| search(block, 0, layout))
}

/// Splits the selections of one block where they leave each other alone along an axis, and then
/// along the next. Only what still belongs together after the last axis is compared pair by pair.
fn search(mut all: &mut [Cells], axis: usize, layout: &Layout) -> Option<Clash> {
    if all.len() < 2 {
        return None;
    }
    if axis == AXES {
        return all.iter().filter(|it| it.block.end == End::Dst).find_map(|written| {
            let clashes = |it: &&Cells| it.block != written.block && share(written, it, layout);
            Some(Clash { written: written.block, other: all.iter().find(clashes)?.block })
        });
    }
    all.sort_by_key(|cells| cells.ranges[axis].start);
    while let Some(first) = all.first() {
        let mut end = first.ranges[axis].end;
        let mut count = 1;
        while count < all.len() && all[count].ranges[axis].start < end {
            end = end.max(all[count].ranges[axis].end);
            count += 1;
        }
        let (together, rest) = all.split_at_mut(count);
        if let Some(clash) = search(together, axis + 1, layout) {
            return Some(clash);
        }
        all = rest;
    }
    None
}

/// Whether both select some byte.
fn share(one: &Cells, other: &Cells, layout: &Layout) -> bool {
    let [layers, roles, tokens, heads] = std::array::from_fn(|axis| {
        let [one, other] = [&one.ranges[axis], &other.ranges[axis]];
        one.start.max(other.start)..one.end.min(other.end)
    });
    !tokens.is_empty() && !heads.is_empty() && layout.has_any(layers, roles)
}
