//! Makes a layout from its planes, and checks it. Every other constructor ends in this one.

use super::definition::Layout;
use super::dimensions::{Dimensions, MAX_BYTES};
use super::disjoint;
use super::plane::Plane;
use crate::error::{Result, bail};

impl Layout {
    /// `planes` are ordered by layer and then by role. If `sizes` is given, each plane must end
    /// within the size of its allocation. A plane with no bytes in a cell becomes `Plane::ABSENT`.
    pub fn from_planes(
        dimensions: Dimensions,
        mut planes: Vec<Plane>,
        sizes: Option<&[u64]>,
        alignment: u32,
    ) -> Result<Self> {
        let count = dimensions.check()?;
        if planes.len() != count {
            bail!(
                InvalidArgument,
                "there are {} planes, but num_layers x num_roles is {count}",
                planes.len()
            );
        }
        let alignment = alignment.max(1);
        if !alignment.is_power_of_two() {
            bail!(InvalidArgument, "alignment is {alignment}, but must be a power of two");
        }

        let mut allocations: Vec<u64> = Vec::new();
        for (index, plane) in planes.iter_mut().enumerate() {
            if !plane.is_present() {
                *plane = Plane::ABSENT;
                continue;
            }
            plane.shape.tokens_per_cell = plane.shape.tokens_per_cell.max(1);
            let end = check_plane(&dimensions, index, plane, sizes)?;
            let allocation = plane.allocation as usize;
            allocations.resize(allocations.len().max(allocation + 1), 0);
            allocations[allocation] = allocations[allocation].max(end);
            clear_unused_strides(&dimensions, plane);
        }
        if allocations.is_empty() {
            bail!(
                InvalidArgument,
                "all {count} planes have cell_bytes 0, but at least one must have bytes"
            );
        }
        if let Some(sizes) = sizes {
            allocations.resize(sizes.len(), 0);
        }
        check_allocations(&allocations)?;
        disjoint::check(&dimensions, &planes)?;

        Ok(Self {
            blocks: dimensions.num_blocks,
            layers: dimensions.num_layers,
            roles: dimensions.num_roles,
            tokens: dimensions.page_size,
            heads: dimensions.num_heads,
            alignment,
            is_uniform: planes
                .iter()
                .all(|it| (it.shape, it.dtype) == (planes[0].shape, planes[0].dtype)),
            groups_tokens: planes.iter().any(|plane| plane.shape.tokens_per_cell > 1),
            planes,
            allocations,
            config: None,
        })
    }
}

/// Returns the offset at which the plane ends in its allocation.
fn check_plane(
    dimensions: &Dimensions,
    index: usize,
    plane: &Plane,
    sizes: Option<&[u64]>,
) -> Result<u64> {
    let name = || dimensions.plane_name(index);
    let tokens = plane.shape.tokens_per_cell;
    let page_size = dimensions.page_size;
    if !page_size.is_multiple_of(tokens) {
        bail!(
            InvalidArgument,
            "{} has tokens_per_cell {tokens}, which must divide page_size, {page_size}",
            name()
        );
    }
    let allocation = plane.allocation as usize;
    let limit = match sizes {
        Some(sizes) => sizes.len().min(dimensions.plane_count()),
        None => dimensions.plane_count(),
    };
    if allocation >= limit {
        bail!(
            OutOfRange,
            "{} is in allocation {allocation}, but there are at most {limit}",
            name()
        );
    }
    let Some(end) = dimensions.end_of(plane) else {
        bail!(InvalidArgument, "{} overflows the limit of {MAX_BYTES} bytes", name());
    };
    if let Some(sizes) = sizes
        && sizes[allocation] < end
    {
        let size = sizes[allocation];
        bail!(OutOfRange, "{} ends at byte {end}, but allocation {allocation} has {size}", name());
    }
    Ok(end)
}

/// The stride of an axis of length 1 means nothing. Left as given, it could hide that two planes
/// have the same shape, or make a kernel use narrower accesses.
fn clear_unused_strides(dimensions: &Dimensions, plane: &mut Plane) {
    let [blocks, tokens, heads] = dimensions.axes(plane);
    if blocks.count == 1 {
        plane.shape.block_stride = 0;
    }
    if tokens.count == 1 {
        plane.shape.token_stride = 0;
    }
    if heads.count == 1 {
        plane.shape.head_stride = 0;
    }
}

fn check_allocations(sizes: &[u64]) -> Result<()> {
    if let Some(unused) = sizes.iter().position(|size| *size == 0) {
        bail!(InvalidArgument, "allocation {unused} has no plane in it");
    }
    if sizes.iter().copied().fold(0, u64::saturating_add) > MAX_BYTES {
        bail!(InvalidArgument, "the allocations together overflow the limit of {MAX_BYTES} bytes");
    }
    Ok(())
}
