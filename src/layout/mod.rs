//! Pure geometry: where each byte of a block lies. No memory, no context.
//!
//! Logically a pool is `[block][layer][role][token][head]` of cells. Physically each (layer, role)
//! is a `Plane`. No two cells of a `Layout` overlap and each lies inside its allocation, whose
//! size fits in 63 bits; the planner relies on that.

mod disjoint;
mod dtype;
mod id_set;
mod json;
mod named;
mod planes;
mod presets;
mod runtimes;
mod selection;
mod shard;
mod tensors;

pub use dtype::Dtype;
pub use id_set::IdSet;
pub use named::{Config, HeadOrder, Kind};
pub use planes::{Dimensions, MAX_LAYERS, MAX_ROLES};
pub use presets::{Geometry, Padding};
pub use runtimes::PRESETS;
pub use selection::{Piece, Ranges, SavedSelection, Selection};
pub use shard::{Shard, Share, Spare};
pub use tensors::{Axes, Tensor};

use crate::error::{Result, bail};
use serde::{Deserialize, Serialize};

/// Where one layer's keys, values or other role lie, for every block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plane {
    pub allocation: u32,
    pub offset: u64,
    #[serde(flatten)]
    pub shape: PlaneShape,
    pub dtype: Dtype,
}

/// Bytes in a cell, and bytes between neighbours along each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlaneShape {
    #[serde(rename = "cell_bytes")]
    pub cell: u64,
    pub block_stride: u64,
    pub token_stride: u64,
    pub head_stride: u64,
    /// Above 1 where a format interleaves tokens. `token_stride` is then from one such cell to the next.
    pub tokens_per_cell: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub blocks: u32,
    pub layers: u32,
    pub roles: u32,
    pub tokens: u32,
    pub heads: u32,
    /// Layers ascending, then roles.
    planes: Vec<Plane>,
    /// The least size of each allocation: up to the last byte of its last cell.
    allocations: Vec<u64>,
    pub alignment: u32,
    /// Some plane has cells of several tokens.
    groups_tokens: bool,
    /// Present if the layout is of a named kind.
    config: Option<Config>,
}

/// A contiguous range of one allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Location {
    pub allocation: u32,
    pub offset: u64,
    pub size: u64,
}

impl Layout {
    pub fn config(&self) -> Option<&Config> {
        self.config.as_ref()
    }

    pub fn allocations(&self) -> &[u64] {
        &self.allocations
    }

    pub fn plane(&self, layer: u32, role: u32) -> &Plane {
        &self.planes[(layer * self.roles + role) as usize]
    }

    /// Whether every block starts a multiple of `unit` bytes after the one before.
    pub fn steps_by(&self, unit: u64) -> bool {
        self.planes.iter().all(|plane| plane.shape.block_stride.is_multiple_of(unit))
    }

    /// Whether both put every cell that they share in the same place.
    pub fn has_planes_of(&self, other: &Self) -> bool {
        (self.roles, self.tokens, self.heads) == (other.roles, other.tokens, other.heads)
            && self.planes == other.planes
    }

    /// The bytes of a block's cells, padding left out.
    pub fn block_bytes(&self) -> u64 {
        self.planes.iter().map(|plane| self.cell_bytes(plane)).sum()
    }

    fn cell_bytes(&self, plane: &Plane) -> u64 {
        u64::from(self.tokens / plane.shape.tokens_per_cell)
            * u64::from(self.heads)
            * plane.shape.cell
    }

    /// Whether a block's cells in this plane have no gaps between them.
    fn is_dense(&self, plane: &Plane) -> bool {
        let last = self.dimensions().axes(plane)[1..]
            .iter()
            .map(|(count, stride)| (count - 1) * stride)
            .sum::<u64>();
        last + plane.shape.cell == self.cell_bytes(plane)
    }

    pub fn check_block(&self, block: u32) -> Result<()> {
        check_index("block", block, self.blocks)
    }

    pub fn region(&self, block: u32, layer: u32, role: u32) -> Result<Location> {
        self.check_block(block)?;
        check_index("layer", layer, self.layers)?;
        check_index("role", role, self.roles)?;
        if !self.is_dense(self.plane(layer, role)) {
            bail!(
                Unsupported,
                "layer {layer}, role {role} has gaps between its cells: use kvlift_layout_get_plane"
            );
        }
        Ok(self.locate(block, self.plane(layer, role)))
    }

    /// A whole block, if its regions follow each other in logical order.
    pub fn block(&self, block: u32) -> Result<Location> {
        self.check_block(block)?;
        let mut whole = Location { size: 0, ..self.locate(block, &self.planes[0]) };
        for plane in &self.planes {
            let region = self.locate(block, plane);
            if (region.allocation, region.offset) != (whole.allocation, whole.offset + whole.size)
                || !self.is_dense(plane)
            {
                let count = self.planes.len();
                bail!(
                    Unsupported,
                    "block {block} is not contiguous: ask for each of its {count} regions"
                );
            }
            whole.size += region.size;
        }
        Ok(whole)
    }

    fn locate(&self, block: u32, plane: &Plane) -> Location {
        let offset = plane.offset + u64::from(block) * plane.shape.block_stride;
        Location { allocation: plane.allocation, offset, size: self.cell_bytes(plane) }
    }
}

/// `noun` names both the argument and what is counted.
pub fn check_index(noun: &str, index: u32, count: u32) -> Result<()> {
    if index >= count {
        let last = count - 1;
        bail!(OutOfRange, "{noun} is {index}, but the layout's {noun}s are 0 to {last}");
    }
    Ok(())
}
