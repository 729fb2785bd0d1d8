//! Makes the planes of a layout of a named kind.

use super::definition::Layout;
use super::dimensions::MAX_BYTES;
use super::named::{Config, HeadOrder, Kind};
use super::plane::{Plane, PlaneShape};
use crate::error::{Error, Result};

impl Layout {
    pub fn new(config: Config) -> Result<Self> {
        let config = config.checked()?;
        let Some(sizes) = Sizes::of(&config) else { return Err(too_large(&config)) };
        let mut planes = Vec::new();
        for layer in 0..config.num_layers {
            for role in 0..config.outer_dim {
                planes.push(plane(&config, sizes, layer, role.into()));
            }
        }
        let mut layout = Self::from_planes(config.dimensions(), planes, None, config.alignment)?;
        layout.config = Some(config);
        Ok(layout)
    }
}

/// In bytes.
#[derive(Clone, Copy)]
struct Sizes {
    region: u64,
    padded_block: u64,
}

impl Sizes {
    /// `None` if the pool is too large.
    fn of(config: &Config) -> Option<Self> {
        let elements = u64::from(config.page_size) * u64::from(config.inner_dim);
        let region = elements.checked_mul(config.dtype_width_bytes.into())?;
        let mut padded_block = region.checked_mul((config.num_layers * config.outer_dim).into())?;
        if config.kind == Kind::FullyContiguous {
            padded_block = padded_block.checked_next_multiple_of(config.alignment.into())?;
        }
        let pool = padded_block.checked_mul(config.num_blocks.into())?;
        if pool <= MAX_BYTES { Some(Self { region, padded_block }) } else { None }
    }
}

/// No product here overflows: each is at most the pool's size, which `Sizes::of` has bounded.
fn plane(config: &Config, sizes: Sizes, layer: u32, role: u64) -> Plane {
    let Sizes { region, padded_block } = sizes;
    let blocks = u64::from(config.num_blocks);
    let roles = u64::from(config.outer_dim);
    let tokens = u64::from(config.page_size);
    let heads = u64::from(config.num_heads);
    let cell = region / tokens / heads;
    let shape = |block_stride| match config.head_order {
        HeadOrder::Nhd => PlaneShape {
            cell,
            block_stride,
            token_stride: heads * cell,
            head_stride: cell,
            tokens_per_cell: 1,
        },
        HeadOrder::Hnd => PlaneShape {
            cell,
            block_stride,
            token_stride: cell,
            head_stride: tokens * cell,
            tokens_per_cell: 1,
        },
    };
    let dtype = config.dtype;
    match config.kind {
        Kind::FullyContiguous => {
            let offset = (u64::from(layer) * roles + role) * region;
            Plane { allocation: 0, offset, shape: shape(padded_block), dtype }
        }
        Kind::LayerSeparateBlockFirst => {
            Plane { allocation: layer, offset: role * region, shape: shape(roles * region), dtype }
        }
        Kind::LayerSeparateOuterFirst => {
            Plane { allocation: layer, offset: role * blocks * region, shape: shape(region), dtype }
        }
    }
}

fn too_large(config: &Config) -> Error {
    let Config {
        num_blocks, num_layers, outer_dim, page_size, inner_dim, dtype_width_bytes, ..
    } = config;
    Error::InvalidArgument(format!(
        "the pool's size overflows: num_blocks {num_blocks} x num_layers {num_layers} x outer_dim \
         {outer_dim} x page_size {page_size} x inner_dim {inner_dim} x dtype_width_bytes \
         {dtype_width_bytes}, with padding, is over the limit of {MAX_BYTES} bytes"
    ))
}
