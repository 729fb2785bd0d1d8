use super::arguments::{
    Constants, Out, borrow, borrow_array, borrow_optional_array, check_reserved, constants,
    extensible, read_struct,
};
use super::layout::kvlift_layout;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{Dimensions, Dtype, Layout, Plane, PlaneShape, check_index};
use std::sync::Arc;

/// Element types are never converted. A transfer between two that are named and differ is refused.
pub const KVLIFT_DTYPE_UNNAMED: i32 = 0;
pub const KVLIFT_DTYPE_F32: i32 = 1;
pub const KVLIFT_DTYPE_F16: i32 = 2;
pub const KVLIFT_DTYPE_BF16: i32 = 3;
pub const KVLIFT_DTYPE_F8_E4M3: i32 = 4;
pub const KVLIFT_DTYPE_F8_E5M2: i32 = 5;
pub const KVLIFT_DTYPE_F8_E8M0: i32 = 6;
pub const KVLIFT_DTYPE_F4_E2M1: i32 = 7;
pub const KVLIFT_DTYPE_I8: i32 = 8;
pub const KVLIFT_DTYPE_U8: i32 = 9;

pub(super) const DTYPES: Constants<Dtype> = constants! {
    KVLIFT_DTYPE_UNNAMED => Dtype::Unnamed,
    KVLIFT_DTYPE_F32 => Dtype::F32,
    KVLIFT_DTYPE_F16 => Dtype::F16,
    KVLIFT_DTYPE_BF16 => Dtype::Bf16,
    KVLIFT_DTYPE_F8_E4M3 => Dtype::F8E4m3,
    KVLIFT_DTYPE_F8_E5M2 => Dtype::F8E5m2,
    KVLIFT_DTYPE_F8_E8M0 => Dtype::F8E8m0,
    KVLIFT_DTYPE_F4_E2M1 => Dtype::F4E2m1,
    KVLIFT_DTYPE_I8 => Dtype::I8,
    KVLIFT_DTYPE_U8 => Dtype::U8,
};

/// Where one role of one layer lies. The cell of block b, token t and head h starts at byte
/// `offset + b * block_stride + t / tokens_per_cell * token_stride + h * head_stride` of its allocation.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_plane {
    pub allocation: u32,
    /// One of `KVLIFT_DTYPE_*`.
    pub dtype: i32,
    pub offset: u64,
    pub cell_bytes: u64,
    pub block_stride: u64,
    pub token_stride: u64,
    pub head_stride: u64,
    /// For formats that interleave tokens within a cell. It divides `page_size`; 0 means 1.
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
    /// Keys, values, scales and so on; at most 8.
    pub num_roles: u32,
    pub page_size: u32,
    pub num_heads: u32,
    /// `num_layers * num_roles` of them: layer 0's roles, then layer 1's.
    pub planes: *const kvlift_plane,
    /// NULL, or `num_allocations` sizes that the planes must stay within.
    pub allocation_sizes: *const u64,
    pub num_allocations: u32,
    /// For memory that kvlift allocates. A power of two; 0 means 1.
    pub alignment: u32,
}
extensible!(kvlift_planes_config, "KVLIFT_PLANES_CONFIG_INIT");

impl kvlift_plane {
    fn parse(&self, index: usize) -> Result<Plane> {
        let (
            name,
            Self {
                allocation,
                offset,
                cell_bytes: cell,
                block_stride,
                token_stride,
                head_stride,
                tokens_per_cell,
                ..
            },
        ) = (format!("planes[{index}]"), *self);
        check_reserved(self.reserved, &name)?;
        let shape = PlaneShape { cell, block_stride, token_stride, head_stride, tokens_per_cell };
        Ok(Plane {
            allocation,
            offset,
            shape,
            dtype: DTYPES.parse(self.dtype, &(name + ".dtype"))?,
        })
    }
}

/// Makes any layout, from its planes.
///
/// Ownership: the caller releases `*layout`. `config` and its arrays are copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OVERLAP` if two cells share a byte; `KVLIFT_ERR_OUT_OF_RANGE` for a plane that
/// leaves its allocation; `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or an
/// allocation with no plane.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_planes(
    config: *const kvlift_planes_config,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers both pointers, and the struct's comments its arrays.
    guard(|| unsafe {
        let (config, out) = (read_struct(config, "config")?, Out::new(layout, "layout")?);
        let kvlift_planes_config {
            num_blocks, num_layers, num_roles, page_size, num_heads, ..
        } = config;
        let dimensions = Dimensions { num_blocks, num_layers, num_roles, page_size, num_heads };
        let planes = borrow_array(config.planes, dimensions.check()?, "planes")?;
        let planes = planes
            .iter()
            .enumerate()
            .map(|(index, plane)| plane.parse(index))
            .collect::<Result<Vec<_>>>()?;
        if config.num_allocations as usize > planes.len() {
            bail!(
                InvalidArgument,
                "num_allocations is {}, but there are only {} planes",
                config.num_allocations,
                planes.len()
            );
        }
        let sizes = borrow_optional_array(
            config.allocation_sizes,
            config.num_allocations as usize,
            "allocation_sizes",
        )?;
        out.give(kvlift_layout(Arc::new(Layout::from_planes(
            dimensions,
            planes,
            sizes,
            config.alignment,
        )?)))
    })
}

/// Reports one plane of a layout, however that was made. An axis of one has stride 0.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a layer or role that the layout lacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_plane(
    layout: *const kvlift_layout,
    layer: u32,
    role: u32,
    plane: *mut kvlift_plane,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (layout, out) = unsafe { (&borrow(layout, "layout")?.0, Out::new(plane, "plane")?) };
        check_index("layer", layer, layout.layers).and(check_index("role", role, layout.roles))?;
        let Plane { allocation, offset, shape, dtype } = *layout.plane(layer, role);
        let PlaneShape {
            cell: cell_bytes,
            block_stride,
            token_stride,
            head_stride,
            tokens_per_cell,
        } = shape;
        out.write(kvlift_plane {
            allocation,
            dtype: DTYPES.number(dtype),
            offset,
            cell_bytes,
            block_stride,
            token_stride,
            head_stride,
            tokens_per_cell,
            reserved: 0,
        })
    })
}
