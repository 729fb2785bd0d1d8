//! How many blocks, layers, roles, tokens and heads a layout has, and their limits.

use super::plane::Plane;
use crate::error::{Result, bail};
use serde::{Deserialize, Serialize};

pub const MAX_LAYERS: u32 = 16_384;
pub const MAX_ROLES: u32 = 8;
/// The limit on all of a layout's allocations together.
pub const MAX_BYTES: u64 = i64::MAX as u64;

/// One axis of a plane: `count` cells, `stride` bytes apart. Axes sort by stride.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Axis {
    pub stride: u64,
    pub count: u64,
}

impl Axis {
    /// The bytes from the start of its first cell to the start of its last.
    pub fn span(&self) -> u64 {
        (self.count - 1) * self.stride
    }
}

/// The field names are those of `kvlift_planes_config`, and of the stored JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dimensions {
    pub num_blocks: u32,
    pub num_layers: u32,
    pub num_roles: u32,
    pub page_size: u32,
    pub num_heads: u32,
}

impl Dimensions {
    /// Checks each dimension against its limits, and returns the number of planes.
    pub fn check(&self) -> Result<usize> {
        check_count("num_blocks", self.num_blocks, u32::MAX)?;
        check_count("num_layers", self.num_layers, MAX_LAYERS)?;
        check_count("num_roles", self.num_roles, MAX_ROLES)?;
        check_count("page_size", self.page_size, u32::MAX)?;
        check_count("num_heads", self.num_heads, u32::MAX)?;
        Ok(self.plane_count())
    }

    pub(super) fn plane_count(&self) -> usize {
        (self.num_layers * self.num_roles) as usize
    }

    /// How an error names the plane at `index`.
    pub(super) fn plane_name(&self, index: usize) -> String {
        let layer = index as u32 / self.num_roles;
        let role = index as u32 % self.num_roles;
        format!("planes[{index}] (layer {layer}, role {role})")
    }

    /// A plane's axes: blocks, cells along the tokens, and heads.
    pub(super) fn axes(&self, Plane { shape, .. }: &Plane) -> [Axis; 3] {
        let token_cells = self.page_size / shape.tokens_per_cell;
        [
            Axis { stride: shape.block_stride, count: self.num_blocks.into() },
            Axis { stride: shape.token_stride, count: token_cells.into() },
            Axis { stride: shape.head_stride, count: self.num_heads.into() },
        ]
    }

    /// The offset at which a plane ends in its allocation, or `None` if that is past `MAX_BYTES`.
    pub(super) fn end_of(&self, plane: &Plane) -> Option<u64> {
        let mut end = plane.offset.checked_add(plane.shape.cell)?;
        for axis in self.axes(plane) {
            end = end.checked_add((axis.count - 1).checked_mul(axis.stride)?)?;
        }
        if end <= MAX_BYTES { Some(end) } else { None }
    }
}

fn check_count(name: &str, count: u32, limit: u32) -> Result<()> {
    if count == 0 {
        bail!(InvalidArgument, "{name} is 0, but must be at least 1");
    }
    if count > limit {
        bail!(InvalidArgument, "{name} is {count}, but the limit is {limit}");
    }
    Ok(())
}
