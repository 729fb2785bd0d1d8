//! Blocks as the GPU hashes them: each is a series of layers, which all have the same stretches.

use super::blocks::Placed;
use super::copies::rows;
use crate::layout::{Piece, Plane};
use std::ops::Range;

/// The most `starts` that the kernel's argument has room for, beside 32 ids.
pub const MAX_HASH_STARTS: usize = 432;
/// The digests of a larger block's parts would not fit the largest buffer for them.
const MAX_BLOCK_BYTES: u64 = 1 << 30;

/// One role's bytes in one layer, in logical order: runs along an outer and an inner axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub bytes: u64,
    pub run: u64,
    pub inner_count: u64,
    /// Between blocks, outer indices and inner indices.
    pub strides: [u64; 3],
}

/// Neighbouring entries of an id list that have the same bytes selected.
pub struct HashInput {
    pub entries: Range<usize>,
    pub ids: Vec<u32>,
    pub stretches: Vec<Stretch>,
    /// Where each stretch of each layer starts in block 0.
    pub starts: Vec<u64>,
}

#[derive(Clone, Copy)]
struct Axis {
    count: u64,
    stride: u64,
}

impl Stretch {
    fn of(plane: &Plane, rows: u64, heads: u64) -> Self {
        let shape = plane.shape;
        let mut outer = Axis { count: rows, stride: shape.token_stride };
        let mut inner = Axis { count: heads, stride: shape.head_stride };
        let mut run = shape.cell;
        // An inner axis with no gaps becomes part of the run.
        for _ in 0..2 {
            if inner.count == 1 || inner.stride == run {
                run *= inner.count;
                inner = outer;
                outer = Axis { count: 1, stride: 0 };
            }
        }
        Self {
            bytes: rows * heads * shape.cell,
            run,
            inner_count: inner.count,
            strides: [shape.block_stride, outer.stride, inner.stride],
        }
    }
}

impl HashInput {
    /// `None` if the layers differ in shape. No input has entries on both sides of `cut`.
    pub fn all_of(blocks: Placed, cut: usize) -> Option<Vec<Self>> {
        let selection = blocks.selection;
        let roles = selection.roles.len();
        let first_layer: Vec<&Plane> =
            selection.planes().take(roles).map(|(_, plane)| plane).collect();
        if !selection
            .planes()
            .zip(first_layer.iter().cycle())
            .all(|((_, plane), first)| plane.shape == first.shape)
            || !selection.planes().count().is_multiple_of(first_layer.len())
        {
            return None;
        }
        let input = |Piece { entries, tokens }| {
            let stretch = |plane: &&Plane| {
                Stretch::of(plane, rows(plane, tokens.clone()), selection.heads.len() as u64)
            };
            let starts = selection
                .planes()
                .map(|(_, plane)| blocks.first_cell(plane, tokens.start))
                .collect();
            Self {
                ids: selection.ids[entries.clone()].to_vec(),
                entries,
                stretches: first_layer.iter().map(stretch).collect(),
                starts,
            }
        };
        let halves = |Piece { entries: Range { start, end }, tokens }| {
            [start..end.min(cut), start.max(cut)..end]
                .map(|entries| Piece { entries, tokens: tokens.clone() })
        };
        Some(
            selection
                .pieces()
                .flat_map(halves)
                .filter(|piece| !piece.entries.is_empty())
                .map(input)
                .collect(),
        )
    }

    pub fn fits_kernel(&self) -> bool {
        self.starts.len() <= MAX_HASH_STARTS && self.bytes() <= MAX_BLOCK_BYTES
    }

    pub fn layer_bytes(&self) -> u64 {
        self.stretches.iter().map(|stretch| stretch.bytes).sum()
    }

    /// In one block.
    pub fn bytes(&self) -> u64 {
        self.layer_bytes() * (self.starts.len() / self.stretches.len()) as u64
    }
}
