//! Turns selections into a `Plan`: a few strided copies with their id lists.
//!
//! Planning touches no memory or device, so it is testable anywhere. It costs a step per id and a
//! step per plane, never one per region or cell.

mod packing;
mod strided;
#[cfg(test)]
mod tests;
mod tiling;

pub use packing::End;
pub use strided::{Side, Strided};
pub use tiling::{Limits, Tiling};

use crate::layout::{Piece, Plane, PlaneShape, Selection};
use std::collections::BTreeMap;

/// A selection, and where each allocation of its layout starts.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub selection: &'a Selection<'a>,
    pub bases: &'a [u64],
}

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

/// Pairs of blocks that all exchange the same token ranges.
struct Pairing {
    src_ids: Vec<u32>,
    dst_ids: Vec<u32>,
    src_token: u32,
    dst_token: u32,
    tokens: u32,
}

impl Plan {
    /// Both sides select equally many layers, roles, tokens and heads, with equal cell sizes.
    pub fn transfer(src: Placed, dst: Placed) -> Self {
        let pairings = pair_blocks(src.selection, dst.selection);
        let copies = pairings.iter().flat_map(|pairing| by_plane_shape(src, dst, pairing));
        Self { source: Source::Memory, copies: copies.map(Strided::simplified).collect() }
    }

    pub fn fill(dst: Placed, pattern: Pattern) -> Self {
        let mut copies = Vec::new();
        for piece in dst.selection.pieces() {
            let mut planes = dst.selection.planes();
            for mut copy in by_plane_shape(dst, dst, &Pairing::with_itself(dst.selection, &piece)) {
                if pattern == Pattern::Sequence {
                    count_from_block_and_layer(&mut copy.src, &mut planes, dst.selection, &piece);
                }
                copies.push(copy.simplified());
            }
        }
        let source = match pattern {
            Pattern::Constant(value) => Source::Constant(value),
            Pattern::Sequence => Source::Address,
        };
        Self { source, copies }
    }

    pub fn single(copy: Strided) -> Self {
        Self { source: Source::Memory, copies: vec![copy] }
    }

    pub fn bytes(&self) -> u64 {
        self.copies.iter().map(Strided::bytes).sum()
    }

    /// How many contiguous copies this would be, with neighbours merged.
    pub fn run_count(&self) -> u64 {
        self.copies.iter().map(Strided::run_count).sum()
    }
}

/// A selection's bytes as copies onto themselves, each with the entry of the id list where it
/// starts. For any one block, the copies and the runs within them come in logical order.
pub fn footprint(blocks: Placed) -> Vec<(usize, Strided)> {
    let of_piece = |piece: Piece| {
        let copies =
            by_plane_shape(blocks, blocks, &Pairing::with_itself(blocks.selection, &piece));
        copies.into_iter().map(move |copy| (piece.entries.start, copy.folded()))
    };
    blocks.selection.pieces().flat_map(of_piece).collect()
}

impl Pairing {
    fn with_itself(selection: &Selection, piece: &Piece) -> Self {
        Self::in_step(
            &selection.ids[piece.entries.clone()],
            &selection.ids[piece.entries.clone()],
            piece,
        )
    }

    fn in_step(src_ids: &[u32], dst_ids: &[u32], piece: &Piece) -> Self {
        let (token, tokens) = (piece.tokens.start, piece.tokens.end - piece.tokens.start);
        Self {
            src_ids: src_ids.into(),
            dst_ids: dst_ids.into(),
            src_token: token,
            dst_token: token,
            tokens,
        }
    }
}

/// Cuts the selected tokens wherever either side moves to its next block.
fn pair_blocks(src: &Selection, dst: &Selection) -> Vec<Pairing> {
    if src.is_empty() {
        return Vec::new();
    }
    let (src_page, dst_page) = (u64::from(src.layout.tokens), u64::from(dst.layout.tokens));
    if src_page == dst_page && src.tokens.start % src_page == dst.tokens.start % dst_page {
        let pair = |(from, to): (Piece, Piece)| {
            Pairing::in_step(&src.ids[from.entries.clone()], &dst.ids[to.entries], &from)
        };
        return src.pieces().zip(dst.pieces()).map(pair).collect();
    }
    // The cuts repeat, so there are at most as many kinds of pair as tokens in the two pages.
    let mut kinds = BTreeMap::new();
    let (mut from, mut to) = (src.tokens.start, dst.tokens.start);
    while from < src.tokens.end {
        let (src_token, dst_token) = (from % src_page, to % dst_page);
        let tokens = (src_page - src_token).min(dst_page - dst_token).min(src.tokens.end - from);
        let pairing = kinds.entry((src_token, dst_token, tokens)).or_insert(Pairing {
            src_ids: Vec::new(),
            dst_ids: Vec::new(),
            src_token: src_token as u32,
            dst_token: dst_token as u32,
            tokens: tokens as u32,
        });
        pairing.src_ids.push(src.ids[(from / src_page) as usize]);
        pairing.dst_ids.push(dst.ids[(to / dst_page) as usize]);
        (from, to) = (from + tokens, to + tokens);
    }
    kinds.into_values().collect()
}

/// One copy for each stretch of planes that have the same shapes; its axes are token, then head.
fn by_plane_shape(src: Placed, dst: Placed, pairing: &Pairing) -> Vec<Strided> {
    let side = |ids: &[u32], shape: PlaneShape| Side {
        ids: ids.into(),
        planes: Vec::with_capacity(src.selection.layers.len() * src.selection.roles.len()),
        block_stride: shape.block_stride,
        strides: [shape.token_stride, shape.head_stride],
    };
    let (mut copies, mut shapes) = (Vec::new(), None);
    for ((_, from), (_, to)) in src.selection.planes().zip(dst.selection.planes()) {
        if shapes.replace((from.shape, to.shape)) != Some((from.shape, to.shape)) {
            copies.push(Strided {
                counts: [pairing.tokens.into(), src.selection.heads.len() as u64],
                run: from.shape.cell,
                src: side(&pairing.src_ids, from.shape),
                dst: side(&pairing.dst_ids, to.shape),
            });
        }
        let copy: &mut Strided = copies.last_mut().expect("the first plane starts a copy");
        copy.src.planes.push(src.first_cell(from, pairing.src_token));
        copy.dst.planes.push(dst.first_cell(to, pairing.dst_token));
    }
    copies
}

impl Placed<'_> {
    /// The address of the first selected head of `token`, in block 0.
    fn first_cell(&self, plane: &Plane, token: u32) -> u64 {
        self.bases[plane.allocation as usize]
            + plane.offset
            + cell_offset(plane, token, self.selection)
    }
}

fn cell_offset(plane: &Plane, token: u32, selection: &Selection) -> u64 {
    u64::from(token) * plane.shape.token_stride
        + u64::from(selection.heads.start) * plane.shape.head_stride
}

/// Makes each address of `side` equal block + layer + its offset within its region.
fn count_from_block_and_layer<'a>(
    side: &mut Side,
    planes: &mut impl Iterator<Item = (u32, &'a Plane)>,
    selection: &Selection,
    piece: &Piece,
) {
    side.block_stride = 1;
    for (address, (layer, plane)) in side.planes.iter_mut().zip(planes) {
        *address = u64::from(layer) + cell_offset(plane, piece.tokens.start, selection);
    }
}
