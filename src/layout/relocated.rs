//! A layout for a copy of some blocks that keeps their cells' order, as a staging buffer does.

use super::definition::Layout;
use super::plane::{Plane, PlaneShape};
use super::selection::Selection;

impl Selection<'_> {
    /// A layout of one allocation that has the selected layers, roles and heads, and `tokens` tokens in
    /// a block. Tokens and heads keep their strides.
    ///
    /// `offsets` has the start of each selected plane. The caller makes sure that no cells overlap.
    pub fn relocated(
        &self,
        blocks: u32,
        tokens: u32,
        offsets: &[u64],
        block_stride: u64,
    ) -> Layout {
        let relocate = |((_, plane), offset): ((u32, &Plane), &u64)| Plane {
            allocation: 0,
            offset: *offset,
            shape: PlaneShape { block_stride, ..plane.shape },
            dtype: plane.dtype,
        };
        Layout {
            blocks,
            layers: self.layers.len() as u32,
            roles: self.roles.len() as u32,
            tokens,
            heads: self.heads.len() as u32,
            planes: self.planes_with_absent().zip(offsets).map(relocate).collect(),
            allocations: vec![u64::from(blocks) * block_stride],
            alignment: 1,
            is_uniform: self.layout.is_uniform,
            groups_tokens: self.layout.groups_tokens,
            config: None,
        }
    }
}
