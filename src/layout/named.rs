//! The named kinds of layout, each of which is only a way to write down planes.

use super::planes::MAX_BYTES;
use super::{Dimensions, Dtype, Layout, Plane, PlaneShape};
use crate::error::{Error, Result, bail};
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
    fn checked(mut self) -> Result<Self> {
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

    fn dimensions(&self) -> Dimensions {
        let Self { num_blocks, num_layers, outer_dim: num_roles, page_size, num_heads, .. } = *self;
        Dimensions { num_blocks, num_layers, num_roles, page_size, num_heads }
    }

    /// The bytes of a region, and of a block with its padding; `None` if the pool is too large.
    fn sizes(&self) -> Option<(u64, u64)> {
        let elements = u64::from(self.page_size) * u64::from(self.inner_dim);
        let region = elements.checked_mul(self.dtype_width_bytes.into())?;
        let mut block = region.checked_mul((self.num_layers * self.outer_dim).into())?;
        if self.kind == Kind::FullyContiguous {
            block = block.checked_next_multiple_of(self.alignment.into())?;
        }
        (block.checked_mul(self.num_blocks.into())? <= MAX_BYTES).then_some((region, block))
    }

    fn too_large(&self) -> Error {
        let Self {
            num_blocks, num_layers, outer_dim, page_size, inner_dim, dtype_width_bytes, ..
        } = self;
        Error::InvalidArgument(format!(
            "the pool's size overflows: num_blocks {num_blocks} x num_layers {num_layers} x outer_dim \
             {outer_dim} x page_size {page_size} x inner_dim {inner_dim} x dtype_width_bytes \
             {dtype_width_bytes}, with padding, is over the limit of {MAX_BYTES} bytes"
        ))
    }
}

impl Layout {
    pub fn new(config: Config) -> Result<Self> {
        let config = config.checked()?;
        // Every product below is at most the pool's size, which this bounds.
        let (region, padded_block) = config.sizes().ok_or_else(|| config.too_large())?;
        let [blocks, roles, tokens, heads] =
            [config.num_blocks, config.outer_dim, config.page_size, config.num_heads]
                .map(u64::from);
        let cell = region / tokens / heads;
        let (token_stride, head_stride) = match config.head_order {
            HeadOrder::Nhd => (heads * cell, cell),
            HeadOrder::Hnd => (cell, tokens * cell),
        };
        let plane = |layer: u32, role: u64| {
            let (allocation, offset, block_stride) = match config.kind {
                Kind::FullyContiguous => {
                    (0, (u64::from(layer) * roles + role) * region, padded_block)
                }
                Kind::LayerSeparateBlockFirst => (layer, role * region, roles * region),
                Kind::LayerSeparateOuterFirst => (layer, role * blocks * region, region),
            };
            Plane {
                allocation,
                offset,
                shape: PlaneShape {
                    cell,
                    block_stride,
                    token_stride,
                    head_stride,
                    tokens_per_cell: 1,
                },
                dtype: config.dtype,
            }
        };
        let planes: Vec<Plane> = (0..config.num_layers)
            .flat_map(|layer| (0..roles).map(move |role| plane(layer, role)))
            .collect();

        Ok(Self {
            config: Some(config),
            ..Self::from_planes(config.dimensions(), planes, None, config.alignment)?
        })
    }
}
