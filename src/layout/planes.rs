//! The constructor that every other one ends in.

use super::{Layout, Plane, disjoint};
use crate::error::{Error, Result, bail};
use serde::{Deserialize, Serialize};

pub const MAX_LAYERS: u32 = 16_384;
pub const MAX_ROLES: u32 = 8;
pub const MAX_BYTES: u64 = i64::MAX as u64;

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
    /// Returns the number of planes.
    pub fn check(&self) -> Result<usize> {
        let counts = [
            ("num_blocks", self.num_blocks, u32::MAX),
            ("num_layers", self.num_layers, MAX_LAYERS),
            ("num_roles", self.num_roles, MAX_ROLES),
            ("page_size", self.page_size, u32::MAX),
            ("num_heads", self.num_heads, u32::MAX),
        ];
        for (name, count, limit) in counts {
            if count == 0 {
                bail!(InvalidArgument, "{name} is 0, but must be at least 1");
            }
            if count > limit {
                bail!(InvalidArgument, "{name} is {count}, but the limit is {limit}");
            }
        }
        Ok((self.num_layers * self.num_roles) as usize)
    }

    /// The count and the stride of each axis of a plane: blocks, cells along the tokens, and heads.
    pub(super) fn axes(&self, Plane { shape, .. }: &Plane) -> [(u64, u64); 3] {
        let rows = self.page_size / shape.tokens_per_cell;
        [
            (self.num_blocks.into(), shape.block_stride),
            (rows.into(), shape.token_stride),
            (self.num_heads.into(), shape.head_stride),
        ]
    }

    /// Where a plane ends in its allocation, unless that is too far.
    fn end_of(&self, plane: &Plane) -> Option<u64> {
        let add = |end: u64, (count, stride): (u64, u64)| {
            end.checked_add((count - 1).checked_mul(stride)?)
        };
        self.axes(plane)
            .into_iter()
            .try_fold(plane.offset.checked_add(plane.shape.cell)?, add)
            .filter(|end| *end <= MAX_BYTES)
    }
}

impl Layout {
    /// `planes` go by layer and then role. Each must end within its allocation's size, where that is given.
    pub fn from_planes(
        dimensions: Dimensions,
        mut planes: Vec<Plane>,
        sizes: Option<&[u64]>,
        alignment: u32,
    ) -> Result<Self> {
        let (count, Dimensions { num_roles, page_size, .. }, alignment) =
            (dimensions.check()?, dimensions, alignment.max(1));
        if planes.len() != count {
            bail!(
                InvalidArgument,
                "there are {} planes, but num_layers x num_roles is {count}",
                planes.len()
            );
        }
        if !alignment.is_power_of_two() {
            bail!(InvalidArgument, "alignment is {alignment}, but must be a power of two");
        }
        let name = |index: usize| {
            format!(
                "planes[{index}] (layer {}, role {})",
                index as u32 / num_roles,
                index as u32 % num_roles
            )
        };
        let mut allocations: Vec<u64> = Vec::new();
        for (index, plane) in planes.iter_mut().enumerate() {
            plane.shape.tokens_per_cell = plane.shape.tokens_per_cell.max(1);
            let (allocation, tokens, limit) = (
                plane.allocation as usize,
                plane.shape.tokens_per_cell,
                sizes.map_or(count, <[_]>::len),
            );
            if plane.shape.cell == 0 {
                bail!(InvalidArgument, "{} has cell_bytes 0, but needs at least 1", name(index));
            }
            if !page_size.is_multiple_of(tokens) {
                bail!(
                    InvalidArgument,
                    "{} has tokens_per_cell {tokens}, which must divide page_size, {page_size}",
                    name(index)
                );
            }
            if allocation >= limit.min(count) {
                bail!(
                    OutOfRange,
                    "{} is in allocation {allocation}, but there are at most {}",
                    name(index),
                    limit.min(count)
                );
            }
            let end = dimensions.end_of(plane).ok_or_else(|| {
                Error::InvalidArgument(format!(
                    "{} overflows the limit of {MAX_BYTES} bytes",
                    name(index)
                ))
            })?;
            if let Some(size) = sizes.map(|sizes| sizes[allocation]).filter(|size| *size < end) {
                bail!(
                    OutOfRange,
                    "{} ends at byte {end}, but allocation {allocation} has {size}",
                    name(index)
                );
            }
            allocations.resize(allocations.len().max(allocation + 1), 0);
            allocations[allocation] = allocations[allocation].max(end);
            // The stride of an axis of one means nothing. Left as given, it could hide that two
            // planes have one shape, or narrow a kernel's accesses.
            let ([blocks, rows, heads], shape) = (dimensions.axes(plane), &mut plane.shape);
            for ((count, _), stride) in
                [(rows, &mut shape.token_stride), (heads, &mut shape.head_stride)]
            {
                *stride *= u64::from(count > 1);
            }
            shape.block_stride *= u64::from(blocks.0 > 1);
        }
        allocations.resize(sizes.map_or(allocations.len(), <[_]>::len), 0);
        if let Some(unused) = allocations.iter().position(|size| *size == 0) {
            bail!(InvalidArgument, "allocation {unused} has no plane in it");
        }
        if allocations
            .iter()
            .try_fold(0, |sum: u64, size| sum.checked_add(*size))
            .is_none_or(|sum| sum > MAX_BYTES)
        {
            bail!(
                InvalidArgument,
                "the allocations together overflow the limit of {MAX_BYTES} bytes"
            );
        }
        disjoint::check(&dimensions, &planes, name)?;
        let Dimensions { num_blocks: blocks, num_layers: layers, num_heads: heads, .. } =
            dimensions;
        let groups_tokens = planes.iter().any(|plane| plane.shape.tokens_per_cell > 1);
        Ok(Self {
            blocks,
            layers,
            roles: num_roles,
            tokens: page_size,
            heads,
            alignment,
            planes,
            allocations,
            groups_tokens,
            config: None,
        })
    }

    pub fn dimensions(&self) -> Dimensions {
        Dimensions {
            num_blocks: self.blocks,
            num_layers: self.layers,
            num_roles: self.roles,
            page_size: self.tokens,
            num_heads: self.heads,
        }
    }
}
