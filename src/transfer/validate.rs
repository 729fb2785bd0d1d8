//! Refuses an operation that could write a wrong byte, before any byte moves.

use crate::error::{Error, Result, bail};
use crate::layout::{IdSet, Plane, Selection};
use crate::memory::Alias;
use crate::plan::{Blocks, for_each_range};
use crate::sys::file::Direction;
use std::collections::HashMap;
use std::ops::Range;

pub fn transfer(src: &Blocks, dst: &Blocks) -> Result<()> {
    if src.pool.remote().is_some() && dst.pool.remote().is_some() {
        bail!(Unsupported, "src.pool and dst.pool are both remote: one end must be local");
    }
    same_shape(&src.selection, &dst.selection)?;
    source(src)?;
    let written = destination(dst)?;
    match src.pool.alias(dst.pool) {
        Alias::Disjoint => Ok(()),
        Alias::Twin => no_shared_cells(&src.selection, &dst.selection, &written),
        Alias::Entangled => no_shared_bytes(src, dst),
    }
}

pub fn fill(dst: &Blocks) -> Result<()> {
    local(dst, "filled")?;
    destination(dst).map(drop)
}

pub fn checksum(src: &Blocks) -> Result<()> {
    local(src, "hashed")?;
    source(src)
}

fn local(blocks: &Blocks, done: &str) -> Result<()> {
    if blocks.pool.remote().is_some() {
        bail!(
            Unsupported,
            "{}.pool is remote, and can be {done} only by its owner",
            blocks.selection.name
        );
    }
    Ok(())
}

fn source(src: &Blocks) -> Result<()> {
    src.pool.check_allows(Direction::Read, src.selection.name)
}

fn same_shape(src: &Selection, dst: &Selection) -> Result<()> {
    let counts = |side: &Selection| {
        (side.layers.len(), side.roles.len(), side.token_count(), side.heads.len())
    };
    let describe = |side: &Selection, plane: usize| {
        let (layers, roles, tokens, heads) = counts(side);
        let plane = side.planes().nth(plane).map(|(_, plane)| plane);
        let cell = plane.map_or(0, |plane| plane.shape.cell);
        let mut details = plane
            .filter(|plane| !plane.dtype.is_unnamed())
            .map_or(String::new(), |plane| format!(", {}", plane.dtype));
        if let Some(tokens @ 2..) = plane.map(|plane| plane.shape.tokens_per_cell) {
            details += &format!(", {tokens} tokens a cell");
        }
        let (name, blocks, page) = (side.name, side.ids.len(), side.layout.tokens);
        format!(
            "{name} selects {layers} layers x {roles} roles x {tokens} tokens x {heads} heads of {cell} \
             bytes (count {blocks}, page size {page}{details})"
        )
    };
    let unlike = |((_, a), (_, b)): ((_, &Plane), (_, &Plane))| {
        (a.shape.cell, a.shape.tokens_per_cell) != (b.shape.cell, b.shape.tokens_per_cell)
            || !a.dtype.goes_with(b.dtype)
    };
    let unequal_cells = src.planes().zip(dst.planes()).position(unlike);
    if counts(src) != counts(dst) {
        let plane = unequal_cells.unwrap_or(0);
        bail!(ShapeMismatch, "{}, but {}", describe(src, plane), describe(dst, plane));
    }
    if let Some(plane) = unequal_cells {
        let layer = src.layers.start as usize + plane / src.roles.len();
        let role = src.roles.start as usize + plane % src.roles.len();
        bail!(
            ShapeMismatch,
            "{}, but {}: the cells differ in layer {layer}, role {role} of {}",
            describe(src, plane),
            describe(dst, plane),
            src.name
        );
    }
    Ok(())
}

/// Checks that the blocks may be written, each once, and returns their ids.
fn destination(dst: &Blocks) -> Result<IdSet> {
    let Selection { name, ids, layout, .. } = dst.selection;
    dst.pool.check_allows(Direction::Write, name)?;
    let seen = IdSet::of(layout.blocks, ids);
    if seen.len() < ids.len() {
        let mut entries = HashMap::new();
        for (second, id) in ids.iter().enumerate() {
            if let Some(first) = entries.insert(*id, second) {
                bail!(
                    Overlap,
                    "{name}.ids[{first}] and {name}.ids[{second}] are both {id}: a block may be written once"
                );
            }
        }
    }
    Ok(seen)
}

fn intersect<T: Ord + Copy>(a: &Range<T>, b: &Range<T>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

fn clash(src: &Selection, src_entry: usize, dst: &Selection, dst_entry: usize) -> Error {
    let (from, to) = (src.ids[src_entry], dst.ids[dst_entry]);
    Error::Overlap(format!(
        "dst.ids[{dst_entry}] (block {to}) overlaps src.ids[{src_entry}] (block {from}) in memory: \
         a transfer may not write what it reads"
    ))
}

/// For pools with the same cells in the same bytes.
fn no_shared_cells(src: &Selection, dst: &Selection, written: &IdSet) -> Result<()> {
    if !(intersect(&src.layers, &dst.layers)
        && intersect(&src.roles, &dst.roles)
        && intersect(&src.heads, &dst.heads))
    {
        return Ok(());
    }
    let mut dst_entries: Option<HashMap<u32, usize>> = None;
    for (entry, id) in src.ids.iter().enumerate().filter(|(_, id)| written.contains(**id)) {
        let other =
            dst_entries.get_or_insert_with(|| dst.ids.iter().copied().zip(0..).collect())[id];
        if intersect(&src.tokens_of(entry), &dst.tokens_of(other)) {
            return Err(clash(src, entry, dst, other));
        }
    }
    Ok(())
}

/// For pools that lay different geometries over shared bytes. This alone costs a step per run.
fn no_shared_bytes(src: &Blocks, dst: &Blocks) -> Result<()> {
    let mut written = Vec::new();
    for_each_range(dst.placed(), |entry, range| {
        let windows = dst.pool.windows_over(range).filter(|window| !window.private);
        written.extend(windows.map(|window| (window.places(), entry)));
    });
    written.sort_unstable_by_key(|(range, _)| range.start);
    let mut found = None;
    for_each_range(src.placed(), |entry, range| {
        for read in src.pool.windows_over(range).map(|window| window.places()) {
            let next = written.get(written.partition_point(|(range, _)| range.end <= read.start));
            found = found.or(next
                .filter(|(range, _)| intersect(range, &read))
                .map(|(_, other)| (entry, *other)));
        }
    });
    found.map_or(Ok(()), |(entry, other)| Err(clash(&src.selection, entry, &dst.selection, other)))
}
