//! Turns selections into a `Plan`: a few strided copies with their id lists.
//!
//! Planning touches no memory or device, so it is testable anywhere. It costs a step per id and a
//! step per plane, never one per region or cell.

use super::blocks::Placed;
use super::pairing::{Cut, Entries, Grouping, Pairing, pair_blocks};
use super::strided::{End, Strided};
use crate::layout::{MAX_ROLES, Plane, PlaneShape, Selection};
use std::ops::Range;

/// What a source address stands for. A fill is a copy from an imaginary source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The byte stored there.
    Memory,
    Constant(u8),
    /// The low byte of the address itself.
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Constant(u8),
    /// Byte i of a region is (block + layer + i) mod 256.
    Sequence,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub source: Source,
    pub copies: Vec<Strided>,
}

/// The part that planes of these two shapes go to.
struct PartOfShapes<'a> {
    from: &'a PlaneShape,
    to: &'a PlaneShape,
    part: usize,
}

/// A copy whose axes are still token and head, and which bytes of the source it stands for.
pub struct Part {
    pub copy: Strided,
    pub entries: Entries,
    /// Where each of the copy's planes stands among the selected ones, absent ones included; ascending.
    pub planes: Vec<u32>,
    pub token: u32,
}

impl Plan {
    /// Both sides select equally many layers, roles, tokens and heads, with equal cell sizes. For
    /// a fill they are the same blocks.
    pub fn new(src: Placed, dst: Placed, pattern: Option<Pattern>) -> Self {
        Self::of(Source::of(pattern), parts(src, dst, pattern))
    }

    /// As `new`, for a copy that one executor makes as a whole. Unequal pages give fewer strided
    /// copies with longer runs, which the chunks of a pipeline would not have.
    pub fn merged(src: Placed, dst: Placed) -> Self {
        Self::of(Source::Memory, grouped_parts(src, dst, None, Grouping::ByLength))
    }

    fn of(source: Source, parts: Vec<Part>) -> Self {
        Self { source, copies: parts.into_iter().map(|part| part.copy.simplified()).collect() }
    }

    pub fn bytes(&self) -> u64 {
        self.copies.iter().map(Strided::bytes).sum()
    }

    /// How many contiguous copies this would be, with neighbours merged.
    pub fn run_count(&self) -> u64 {
        self.copies.iter().map(Strided::run_count).sum()
    }

    /// About how many it would be between one end and staging buffers of `buffer_bytes`.
    pub fn staged_run_count(&self, end: End, buffer_bytes: u64) -> u64 {
        self.copies.iter().map(|copy| copy.staged_run_count(end, buffer_bytes)).sum()
    }
}

impl Source {
    pub fn of(pattern: Option<Pattern>) -> Self {
        match pattern {
            None => Self::Memory,
            Some(Pattern::Constant(value)) => Self::Constant(value),
            Some(Pattern::Sequence) => Self::Address,
        }
    }
}

/// Visits the address ranges that a selection covers, each with its entry in the id list.
pub fn for_each_range(blocks: Placed, mut visit: impl FnMut(usize, Range<u64>)) {
    for Part { copy, entries, .. } in parts(blocks, blocks, None) {
        let copy = copy.simplified();
        for block in 0..copy.blocks() {
            copy.for_each_run_of(block, |address, _, size| {
                visit(entries.get(block), address..address + size)
            });
        }
    }
}

/// One part for each pairing and each pair of plane shapes.
pub fn parts(src: Placed, dst: Placed, pattern: Option<Pattern>) -> Vec<Part> {
    grouped_parts(src, dst, pattern, Grouping::ByCut)
}

fn grouped_parts(
    src: Placed,
    dst: Placed,
    pattern: Option<Pattern>,
    grouping: Grouping,
) -> Vec<Part> {
    let plane_count = src.selection.layers.len() * src.selection.roles.len();
    let mut parts: Vec<Part> = Vec::new();
    for pairing in pair_blocks(src.selection, dst.selection, grouping) {
        let Cut { src_token, dst_token, tokens } = pairing.cut;
        if src.selection.layout.is_uniform && dst.selection.layout.is_uniform && pattern.is_none() {
            parts.extend(uniform_part(src, dst, pairing));
            continue;
        }
        let mut kinds: Vec<PartOfShapes> = Vec::new();
        for (index, ((layer, from), (_, to))) in
            (0..).zip(src.selection.planes_with_absent().zip(dst.selection.planes_with_absent()))
        {
            let rows = rows(from, src_token..src_token + tokens);
            if rows == 0 || !from.is_present() {
                continue;
            }
            // Shapes repeat with the roles, so a match is recent or there is none worth looking for.
            let recent = kinds
                .iter()
                .rev()
                .take(MAX_ROLES as usize)
                .find(|kind| *kind.from == from.shape && *kind.to == to.shape);
            let part = recent.map(|kind| kind.part).unwrap_or_else(|| {
                let room = if kinds.is_empty() { plane_count } else { 0 };
                let copy = Strided {
                    counts: [rows, src.selection.heads.len() as u64],
                    run: from.shape.cell,
                    src: pairing.side(End::Src, from.shape, room),
                    dst: pairing.side(End::Dst, to.shape, room),
                };
                parts.push(Part {
                    copy,
                    entries: pairing.entries.clone(),
                    planes: Vec::with_capacity(room),
                    token: src_token,
                });
                kinds.push(PartOfShapes {
                    from: &from.shape,
                    to: &to.shape,
                    part: parts.len() - 1,
                });
                parts.len() - 1
            });
            let Part { copy, planes, .. } = &mut parts[part];
            planes.push(index);
            copy.dst.planes.push(dst.first_cell(to, dst_token));
            if pattern == Some(Pattern::Sequence) {
                // Each source address is then block + layer + its offset within its region.
                copy.src.block_stride = 1;
                copy.src
                    .planes
                    .push(u64::from(layer) + cell_offset(from, src_token, src.selection));
            } else {
                copy.src.planes.push(src.first_cell(from, src_token));
            }
        }
    }
    parts
}

/// The one part of a pairing between layouts whose planes are all alike, unless it has no cells. This
/// is most transfers, and much quicker than sorting planes by their shapes.
fn uniform_part(src: Placed, dst: Placed, pairing: Pairing) -> Option<Part> {
    let Cut { src_token, dst_token, tokens } = pairing.cut;
    let count = src.selection.layers.len() * src.selection.roles.len();
    let side = |end: End, Placed { selection, bases }, token| {
        let first = selection.layout.plane(0, 0);
        let offset = cell_offset(first, token, selection);
        let mut side = pairing.side(end, first.shape, count);
        let address = |plane: &Plane| bases[plane.allocation as usize] + plane.offset + offset;
        if selection.roles == (0..selection.layout.roles) {
            side.planes.extend(selection.layout.planes_of(&selection.layers).iter().map(address));
        } else {
            side.planes.extend(selection.planes().map(|(_, plane)| address(plane)));
        }
        side
    };
    let first = src.selection.layout.plane(0, 0);
    let rows = Some(rows(first, src_token..src_token + tokens)).filter(|rows| *rows > 0)?;
    let copy = Strided {
        counts: [rows, src.selection.heads.len() as u64],
        run: first.shape.cell,
        src: side(End::Src, src, src_token),
        dst: side(End::Dst, dst, dst_token),
    };
    Some(Part {
        copy,
        entries: pairing.entries,
        planes: (0..count as u32).collect(),
        token: src_token,
    })
}

/// The row of cells that a range starting at `token` begins with. A cell of several tokens goes with
/// its first, so that a chunk may end anywhere.
fn row(plane: &Plane, token: u32) -> u64 {
    match plane.shape.tokens_per_cell {
        1 => token.into(),
        tokens => token.div_ceil(tokens).into(),
    }
}

pub fn rows(plane: &Plane, tokens: Range<u32>) -> u64 {
    row(plane, tokens.end) - row(plane, tokens.start)
}

impl Placed<'_> {
    /// The address of the first selected head of `token`, in block 0.
    pub fn first_cell(&self, plane: &Plane, token: u32) -> u64 {
        self.bases[plane.allocation as usize]
            + plane.offset
            + cell_offset(plane, token, self.selection)
    }
}

fn cell_offset(plane: &Plane, token: u32, selection: &Selection) -> u64 {
    row(plane, token) * plane.shape.token_stride
        + u64::from(selection.heads.start) * plane.shape.head_stride
}
