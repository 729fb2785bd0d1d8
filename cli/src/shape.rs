//! What a token leaves in layers that are alike.

use kvlift::ffi::kvlift_layout_config;
use serde::Serialize;

pub const ELEMENT_BYTES: u32 = 2;
/// For layers, heads and a head's size: far above any model's, and too low for a size to overflow.
pub const LARGEST_COUNT: u32 = 16_384;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Shape {
    pub layers: u32,
    /// 2 for keys and values, or 1 for a single row, as in MLA.
    pub roles: u32,
    pub heads: u32,
    pub head_size: u32,
}

impl Shape {
    pub fn head_bytes(&self) -> u64 {
        u64::from(self.head_size * ELEMENT_BYTES)
    }

    /// A token's bytes in one layer.
    pub fn layer_bytes(&self) -> u64 {
        u64::from(self.roles * self.heads) * self.head_bytes()
    }

    pub fn bytes_per_token(&self) -> u64 {
        u64::from(self.layers) * self.layer_bytes()
    }

    pub fn config(&self, kind: i32, num_blocks: u32, page_size: u32) -> kvlift_layout_config {
        kvlift_layout_config {
            kind,
            num_blocks,
            num_layers: self.layers,
            outer_dim: self.roles,
            page_size,
            inner_dim: self.heads * self.head_size,
            dtype_width_bytes: ELEMENT_BYTES,
            num_heads: self.heads,
            ..Default::default()
        }
    }
}
