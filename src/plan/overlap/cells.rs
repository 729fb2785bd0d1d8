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
        let selected = lists.map(|it| &it.blocks.selection).flat_map(|selection| {
            selection.pieces().flat_map(|piece| &selection.ids[piece.entries])
        });
        selected.copied().filter(|id| *id != SKIPPED)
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
    all.chunk_by_mut(|one, next| one.id == next.id).find_map(|block| search(block, layout))
}

/// Splits the selections of one block wherever they leave each other alone along some axis. Only those
/// that no axis splits are compared pair by pair.
fn search(all: &mut [Cells], layout: &Layout) -> Option<Clash> {
    let mut groups = vec![all];
    while let Some(mut group) = groups.pop() {
        let Some(axis) = (0..AXES).find(|axis| can_split(group, *axis)) else {
            match compare_pairs(group, layout) {
                None => continue,
                clash => return clash,
            }
        };
        while !group.is_empty() {
            let (together, rest) = group.split_at_mut(count_together(group, axis));
            groups.extend((together.len() > 1).then_some(together));
            group = rest;
        }
    }
    None
}

/// It leaves them sorted along that axis.
fn can_split(group: &mut [Cells], axis: usize) -> bool {
    group.sort_by_key(|cells| cells.ranges[axis].start);
    count_together(group, axis) < group.len()
}

/// How many come before the first gap along the axis that they are sorted by.
fn count_together(group: &[Cells], axis: usize) -> usize {
    let mut end = group[0].ranges[axis].end;
    let joins = |cells: &&Cells| {
        let Range { start, end: own_end } = cells.ranges[axis];
        let meets = start < end;
        end = end.max(own_end);
        meets
    };
    group.iter().take_while(joins).count()
}

fn compare_pairs(group: &[Cells], layout: &Layout) -> Option<Clash> {
    group.iter().filter(|it| it.block.end == End::Dst).find_map(|written| {
        let clashes = |it: &&Cells| it.block != written.block && share(written, it, layout);
        Some(Clash { written: written.block, other: group.iter().find(clashes)?.block })
    })
}

/// Whether both select some byte.
fn share(one: &Cells, other: &Cells, layout: &Layout) -> bool {
    let [layers, roles, tokens, heads] = std::array::from_fn(|axis| {
        let [one, other] = [&one.ranges[axis], &other.ranges[axis]];
        one.start.max(other.start)..one.end.min(other.end)
    });
    !tokens.is_empty() && !heads.is_empty() && layout.has_any(layers, roles)
}
