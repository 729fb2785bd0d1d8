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
    let differ = |a: &Plane, b: &Plane| {
        a.shape.cell != b.shape.cell
            || a.shape.tokens_per_cell != b.shape.tokens_per_cell
            || !a.dtype.goes_with(b.dtype)
    };
    let unequal_cells = src
        .planes_with_absent()
        .zip(dst.planes_with_absent())
        .position(|((_, a), (_, b))| differ(a, b));
    let both = |plane| format!("{}, but {}", describe(src, plane), describe(dst, plane));
    if src.layers.len() != dst.layers.len()
        || src.roles.len() != dst.roles.len()
        || src.token_count() != dst.token_count()
        || src.heads.len() != dst.heads.len()
    {
        bail!(ShapeMismatch, "{}", both(unequal_cells.unwrap_or(0)));
    }
    if let Some(plane) = unequal_cells {
        same_presence(src, dst, plane)?;
        let layer = src.layers.start as usize + plane / src.roles.len();
        let role = src.roles.start as usize + plane % src.roles.len();
        bail!(
            ShapeMismatch,
            "{}: the cells differ in layer {layer}, role {role} of {}",
            both(plane),
            src.name
        );
    }
    Ok(())
}

/// Refuses the selected plane of that index if only one side has it.
fn same_presence(src: &Selection, dst: &Selection, plane: usize) -> Result<()> {
    let [from, to] = [src, dst].map(|side| {
        let layer = side.layers.start + (plane / side.roles.len()) as u32;
        let role = side.roles.start + (plane % side.roles.len()) as u32;
        let verb = if side.layout.plane(layer, role).is_present() { "has" } else { "lacks" };
        (verb, format!("layer {layer} of {} {verb} role {role}", side.name))
    });
    if from.0 != to.0 {
        bail!(ShapeMismatch, "{}, but {}: both must have it, or both lack it", from.1, to.1);
    }
    Ok(())
}

/// What a side selects, with the cells of its first present plane from that index on.
fn describe(side: &Selection, plane: usize) -> String {
    let mut cell = 0;
    let mut details = String::new();
    if let Some((_, plane)) = side.planes_with_absent().skip(plane).find(|it| it.1.is_present()) {
        cell = plane.shape.cell;
        if !plane.dtype.is_unnamed() {
            details += &format!(", {}", plane.dtype);
        }
        if plane.shape.tokens_per_cell > 1 {
            details += &format!(", {} tokens a cell", plane.shape.tokens_per_cell);
        }
    }
    format!(
        "{} selects {} layers x {} roles x {} tokens x {} heads of {cell} bytes (count {}, page size {}{details})",
        side.name,
        side.layers.len(),
        side.roles.len(),
        side.token_count(),
        side.heads.len(),
        side.ids.len(),
        side.layout.tokens
    )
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
    let from = src.ids[src_entry];
    let to = dst.ids[dst_entry];
    Error::Overlap(format!(
        "dst.ids[{dst_entry}] (block {to}) overlaps src.ids[{src_entry}] (block {from}) in memory: \
         a transfer may not write what it reads"
    ))
}

/// For pools with the same cells in the same bytes.
fn no_shared_cells(src: &Selection, dst: &Selection, written: &IdSet) -> Result<()> {
    let common = |a: &Range<u32>, b: &Range<u32>| a.start.max(b.start)..a.end.min(b.end);
    if !(src.layout.has_any(common(&src.layers, &dst.layers), common(&src.roles, &dst.roles))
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
        let views = dst.pool.views_over(range).filter(|view| !view.private);
        written.extend(views.map(|view| (view.positions(), entry)));
    });
    written.sort_unstable_by_key(|(range, _)| range.start);
    let mut result = Ok(());
    for_each_range(src.placed(), |entry, range| {
        for read in src.pool.views_over(range).map(|view| view.positions()) {
            let next = written.partition_point(|(range, _)| range.end <= read.start);
            if result.is_ok()
                && let Some((range, other)) = written.get(next)
                && intersect(range, &read)
            {
                result = Err(clash(&src.selection, entry, &dst.selection, *other));
            }
        }
    });
    result
}
