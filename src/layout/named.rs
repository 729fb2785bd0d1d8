//! The configuration of a layout of a named kind, and its limits.

use super::dimensions::Dimensions;
use super::dtype::Dtype;
use crate::error::{Result, bail};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    FullyContiguous,
    LayerSeparateBlockFirst,
    LayerSeparateOuterFirst,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeadOrder {
    Nhd,
    Hnd,
}

/// The field names are those of `kvlift_layout_config`, and of the stored JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Config {
    pub kind: Kind,
    pub num_blocks: u32,
    pub num_layers: u32,
    pub outer_dim: u32,
    pub page_size: u32,
    pub inner_dim: u32,
    pub dtype_width_bytes: u32,
    pub num_heads: u32,
    pub head_order: HeadOrder,
    pub alignment: u32,
    #[serde(default, skip_serializing_if = "Dtype::is_unnamed")]
    pub dtype: Dtype,
}

impl Config {
    /// Fills in defaults and checks each field.
    pub(super) fn checked(mut self) -> Result<Self> {
        self.num_heads = self.num_heads.max(1);
        self.alignment = self.alignment.max(1);
        let Self { outer_dim, inner_dim, dtype_width_bytes, num_heads, alignment, dtype, .. } =
            self;
        if inner_dim == 0 {
            bail!(InvalidArgument, "inner_dim is 0, but must be at least 1");
        }
        if !matches!(outer_dim, 1 | 2) {
            bail!(InvalidArgument, "outer_dim is {outer_dim}, but must be 1 or 2");
        }
        if !matches!(dtype_width_bytes, 1 | 2 | 4 | 8) {
            bail!(
                InvalidArgument,
                "dtype_width_bytes is {dtype_width_bytes}, but must be 1, 2, 4 or 8"
            );
        }
        self.dimensions().check()?;
        if dtype.bits().is_some_and(|bits| bits.div_ceil(8) != dtype_width_bytes) {
            bail!(
                InvalidArgument,
                "dtype_width_bytes is {dtype_width_bytes}, which does not suit dtype {dtype}"
            );
        }
        if !inner_dim.is_multiple_of(num_heads) {
            bail!(
                InvalidArgument,
                "num_heads is {num_heads}, but must divide inner_dim, {inner_dim}"
            );
        }
        if !alignment.is_power_of_two() {
            bail!(InvalidArgument, "alignment is {alignment}, but must be a power of two");
        }
        Ok(self)
    }

    pub(super) fn dimensions(&self) -> Dimensions {
        let Self { num_blocks, num_layers, outer_dim: num_roles, page_size, num_heads, .. } = *self;
        Dimensions { num_blocks, num_layers, num_roles, page_size, num_heads }
    }
}
