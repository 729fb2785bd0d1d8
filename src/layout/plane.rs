//! A plane: the cells of one layer and role, across all blocks.

use super::dtype::Dtype;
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

impl Plane {
    /// The plane of a role that its layer lacks. A `Layout` has no other plane without cells.
    pub const ABSENT: Self = Self {
        allocation: 0,
        offset: 0,
        shape: PlaneShape {
            cell: 0,
            block_stride: 0,
            token_stride: 0,
            head_stride: 0,
            tokens_per_cell: 1,
        },
        dtype: Dtype::Unnamed,
    };

    pub fn is_present(&self) -> bool {
        self.shape.cell > 0
    }
}

/// Bytes in a cell, and bytes between neighbours along each axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlaneShape {
    #[serde(rename = "cell_bytes")]
    pub cell: u64,
    pub block_stride: u64,
    pub token_stride: u64,
    pub head_stride: u64,
    /// Above 1 where a format interleaves tokens. `token_stride` is then the distance from one such
    /// cell to the next.
    pub tokens_per_cell: u32,
}
