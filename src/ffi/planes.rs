//! Layouts as lists of planes.

use super::arguments::{
    Out, borrow, borrow_array, borrow_optional_array, check_reserved, extensible, read_struct,
};
use super::dtype::DTYPES;
use super::handles::kvlift_layout;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{Dimensions, Layout, Plane, PlaneShape};

/// Where one role of one layer lies, for all blocks. Offsets and strides are in bytes. The cell of
/// block b, token t and head h starts at this offset in the plane's allocation:
/// `offset + b * block_stride + t / tokens_per_cell * token_stride + h * head_stride`.
///
/// A plane whose `cell_bytes` is 0 is absent: its layer lacks the role. Its other fields are then
/// ignored, except `reserved`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_plane {
    /// The index of the allocation that holds the plane.
    pub allocation: u32,
    /// One of `KVLIFT_DTYPE_*`.
    pub dtype: i32,
    pub offset: u64,
    /// The size of a cell: one head's bytes for one token, or for `tokens_per_cell` of them.
    pub cell_bytes: u64,
    pub block_stride: u64,
    pub token_stride: u64,
    pub head_stride: u64,
    /// Above 1 for a format that interleaves the bytes of several tokens, so that one cell covers
    /// them all. It must divide `page_size`; 0 means 1.
    pub tokens_per_cell: u32,
    pub reserved: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_planes_config {
    pub struct_size: u32,
    pub num_blocks: u32,
    /// At most 16384.
    pub num_layers: u32,
    /// The tensors that each layer caches, such as keys, values and their scales. At most 8.
    pub num_roles: u32,
    /// The number of tokens in a block.
    pub page_size: u32,
    pub num_heads: u32,
    /// `num_layers * num_roles` planes: all the roles of layer 0, then those of layer 1, and so on.
    pub planes: *const kvlift_plane,
    /// NULL, or the sizes in bytes of `num_allocations` allocations, which the planes must stay
    /// within.
    pub allocation_sizes: *const u64,
    pub num_allocations: u32,
    /// Memory that kvlift allocates for the layout starts at a multiple of this. A power of two; 0
    /// means 1.
    pub alignment: u32,
}
extensible!(kvlift_planes_config, "KVLIFT_PLANES_CONFIG_INIT");

impl kvlift_plane {
    fn parse(&self, index: usize) -> Result<Plane> {
        let name = format!("planes[{index}]");
        check_reserved(self.reserved, &name)?;
        if self.cell_bytes == 0 {
            return Ok(Plane::ABSENT);
        }
        let dtype = DTYPES.parse(self.dtype, &format!("{name}.dtype"))?;
        let shape = PlaneShape {
            cell: self.cell_bytes,
            block_stride: self.block_stride,
            token_stride: self.token_stride,
            head_stride: self.head_stride,
            tokens_per_cell: self.tokens_per_cell,
        };
        Ok(Plane { allocation: self.allocation, offset: self.offset, shape, dtype })
    }

    fn of(plane: &Plane) -> Self {
        Self {
            allocation: plane.allocation,
            dtype: DTYPES.number(plane.dtype),
            offset: plane.offset,
            cell_bytes: plane.shape.cell,
            block_stride: plane.shape.block_stride,
            token_stride: plane.shape.token_stride,
            head_stride: plane.shape.head_stride,
            tokens_per_cell: plane.shape.tokens_per_cell,
            reserved: 0,
        }
    }
}

impl kvlift_planes_config {
    fn dimensions(&self) -> Dimensions {
        let Self { num_blocks, num_layers, num_roles, page_size, num_heads, .. } = *self;
        Dimensions { num_blocks, num_layers, num_roles, page_size, num_heads }
    }

    /// `planes` is NULL, or is as long as its comment says.
    unsafe fn read_planes(&self) -> Result<Vec<Plane>> {
        let count = self.dimensions().check()?;
        // SAFETY: the caller vouches for it.
        let given = unsafe { borrow_array(self.planes, count, "planes") }?;
        let mut planes = Vec::with_capacity(count);
        for (index, plane) in given.iter().enumerate() {
            planes.push(plane.parse(index)?);
        }
        Ok(planes)
    }

    /// `allocation_sizes` is NULL, or is as long as its comment says.
    unsafe fn read_sizes(&self, plane_count: usize) -> Result<Option<&[u64]>> {
        let count = self.num_allocations as usize;
        if count > plane_count {
            bail!(
                InvalidArgument,
                "num_allocations is {count}, but there are only {plane_count} planes"
            );
        }
        // SAFETY: the caller vouches for it.
        unsafe { borrow_optional_array(self.allocation_sizes, count, "allocation_sizes") }
    }
}

/// Makes a layout from a list of planes. Every layout can be described this way. A layer may lack
/// some of the roles, or all of them.
///
/// Ownership: the caller releases `*layout`. `config` and its arrays are copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OVERLAP` if two cells share a byte; `KVLIFT_ERR_OUT_OF_RANGE` for a plane
/// that reaches outside its allocation; `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its
/// limits, an allocation with no plane in it, or a layout whose planes are all absent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_planes(
    config: *const kvlift_planes_config,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the struct's comments its arrays.
    guard(|| unsafe {
        let config = read_struct(config, "config")?;
        let out = Out::new(layout, "layout")?;
        let planes = config.read_planes()?;
        let sizes = config.read_sizes(planes.len())?;
        let layout = Layout::from_planes(config.dimensions(), planes, sizes, config.alignment)?;
        out.give(kvlift_layout::new(layout))
    })
}

/// Reports one plane of a layout, whichever call made the layout. An axis of length 1 is reported
/// with stride 0. An absent plane has `tokens_per_cell` 1, and 0 in every other field.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a layer or role beyond the layout's counts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_plane(
    layout: *const kvlift_layout,
    layer: u32,
    role: u32,
    plane: *mut kvlift_plane,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = Out::new(plane, "plane")?;
        out.write(kvlift_plane::of(layout.checked_plane(layer, role)?))
    })
}
