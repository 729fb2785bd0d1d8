use super::arguments::{
    Constants, Out, OutStruct, borrow, borrow_text, constants, extensible, read_struct, release,
};
use super::planes::DTYPES;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{Config, HeadOrder, Kind, Layout, Location, check_index};
use std::ffi::c_char;
use std::sync::Arc;

/// Pure geometry: where each byte of a block lies. It has no memory and no context.
pub struct kvlift_layout(pub(super) Arc<Layout>);

/// One allocation, as [block][layer][role]; each block is padded to `alignment`.
pub const KVLIFT_LAYOUT_FULLY_CONTIGUOUS: i32 = 0;
/// One allocation a layer, each as [block][role].
pub const KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST: i32 = 1;
/// One allocation a layer, each as [role][block].
pub const KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST: i32 = 2;

/// A region is [token][head].
pub const KVLIFT_HEAD_ORDER_NHD: i32 = 0;
/// A region is [head][token].
pub const KVLIFT_HEAD_ORDER_HND: i32 = 1;

const KINDS: Constants<Kind> = constants! {
    KVLIFT_LAYOUT_FULLY_CONTIGUOUS => Kind::FullyContiguous,
    KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST => Kind::LayerSeparateBlockFirst,
    KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST => Kind::LayerSeparateOuterFirst,
};

const HEAD_ORDERS: Constants<HeadOrder> = constants! {
    KVLIFT_HEAD_ORDER_NHD => HeadOrder::Nhd,
    KVLIFT_HEAD_ORDER_HND => HeadOrder::Hnd,
};

/// A layout of a named kind. A region, one block's share of one layer and role, has
/// `page_size * inner_dim * dtype_width_bytes` bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_layout_config {
    pub struct_size: u32,
    /// One of `KVLIFT_LAYOUT_*`.
    pub kind: i32,
    pub num_blocks: u32,
    /// At most 16384.
    pub num_layers: u32,
    /// Roles: 2 for keys and values, 1 for an MLA latent.
    pub outer_dim: u32,
    /// Tokens in a block.
    pub page_size: u32,
    /// Elements in a token: heads times head size.
    pub inner_dim: u32,
    /// 1, 2, 4 or 8.
    pub dtype_width_bytes: u32,
    /// Divides `inner_dim`; 0 means 1.
    pub num_heads: u32,
    /// One of `KVLIFT_HEAD_ORDER_*`.
    pub head_order: i32,
    /// A power of two; 0 means 1. Memory that kvlift allocates for the layout starts on it too.
    pub alignment: u32,
    /// One of `KVLIFT_DTYPE_*`, of that width.
    pub dtype: i32,
}
extensible!(kvlift_layout_config, "KVLIFT_LAYOUT_CONFIG_INIT");

/// The logical dimensions that ids and ranges count in.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_layout_info {
    pub struct_size: u32,
    pub num_blocks: u32,
    pub num_layers: u32,
    pub num_roles: u32,
    pub page_size: u32,
    pub num_heads: u32,
    /// How many memories a pool of this layout takes.
    pub num_allocations: u32,
    pub reserved: u32,
    /// The bytes in a block, padding left out.
    pub block_bytes: u64,
}
extensible!(kvlift_layout_info, "KVLIFT_LAYOUT_INFO_INIT");

/// A range of one of a layout's allocations.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct kvlift_location {
    pub allocation: u32,
    pub reserved: u32,
    pub offset: usize,
    pub size: usize,
}

impl kvlift_layout_config {
    fn parse(self) -> Result<Config> {
        Ok(Config {
            kind: KINDS.parse(self.kind, "kind")?,
            head_order: HEAD_ORDERS.parse(self.head_order, "head_order")?,
            num_blocks: self.num_blocks,
            num_layers: self.num_layers,
            outer_dim: self.outer_dim,
            page_size: self.page_size,
            inner_dim: self.inner_dim,
            dtype_width_bytes: self.dtype_width_bytes,
            num_heads: self.num_heads,
            alignment: self.alignment,
            dtype: DTYPES.parse(self.dtype, "dtype")?,
        })
    }

    fn of(layout: &Layout) -> Result<Self> {
        let Some(&Config {
            kind, head_order, inner_dim, dtype_width_bytes, alignment, dtype, ..
        }) = layout.config()
        else {
            bail!(Unsupported, "layout is not of a named kind: use kvlift_layout_get_plane");
        };
        Ok(Self {
            dtype: DTYPES.number(dtype),
            kind: KINDS.number(kind),
            num_blocks: layout.blocks,
            num_layers: layout.layers,
            outer_dim: layout.roles,
            page_size: layout.tokens,
            inner_dim,
            dtype_width_bytes,
            num_heads: layout.heads,
            head_order: HEAD_ORDERS.number(head_order),
            alignment,
            ..Self::default()
        })
    }
}

/// Makes a layout of a named kind.
///
/// Ownership: the caller releases `*layout`. `config` is copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or a pool of 2^63 bytes
/// or more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_new(
    config: *const kvlift_layout_config,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (config, out) =
            unsafe { (read_struct(config, "config")?, Out::new(layout, "layout")?) };
        out.give(kvlift_layout(Arc::new(Layout::new(config.parse()?)?)))
    })
}

/// Releases a layout handle. Pools keep their layouts alive.
///
/// Ownership: takes `layout`. NULL is ignored.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_release(layout: *mut kvlift_layout) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(layout) }
}

/// Reports the configuration that makes this layout, with the defaults filled in.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_UNSUPPORTED` unless `kvlift_layout_new` made it, or its JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_config(
    layout: *const kvlift_layout,
    config: *mut kvlift_layout_config,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (layout, out) =
            unsafe { (borrow(layout, "layout")?, OutStruct::new(config, "config")?) };
        out.write(kvlift_layout_config::of(&layout.0)?)
    })
}

/// Reports a layout's dimensions.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_info(
    layout: *const kvlift_layout,
    info: *mut kvlift_layout_info,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (layout, out) =
            unsafe { (&borrow(layout, "layout")?.0, OutStruct::new(info, "info")?) };
        out.write(kvlift_layout_info {
            num_blocks: layout.blocks,
            num_layers: layout.layers,
            num_roles: layout.roles,
            page_size: layout.tokens,
            num_heads: layout.heads,
            num_allocations: layout.allocations().len() as u32,
            block_bytes: layout.block_bytes(),
            ..Default::default()
        })
    })
}

/// Reports the least size of one allocation. The padding after the last block is not needed.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` unless `allocation` is below `num_allocations`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_allocation_size(
    layout: *const kvlift_layout,
    allocation: u32,
    size: *mut usize,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (sizes, out) =
            unsafe { (borrow(layout, "layout")?.0.allocations(), Out::new(size, "size")?) };
        check_index("allocation", allocation, sizes.len() as u32)?;
        out.write(sizes[allocation as usize] as usize)
    })
}

/// Reports where a region lies. For its address, see `kvlift_pool_get_region`.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block, layer or role that the layout lacks;
/// `KVLIFT_ERR_UNSUPPORTED` if the region is not contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_region(
    layout: *const kvlift_layout,
    block: u32,
    layer: u32,
    role: u32,
    region: *mut kvlift_location,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (layout, out) = unsafe { (borrow(layout, "layout")?, Out::new(region, "region")?) };
        let Location { allocation, offset, size } = layout.0.region(block, layer, role)?;
        out.write(kvlift_location {
            allocation,
            reserved: 0,
            offset: offset as usize,
            size: size as usize,
        })
    })
}

/// Prints a layout as versioned JSON, which every later release reads.
///
/// Ownership: the caller frees `*json` with `kvlift_string_release`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_to_json(
    layout: *const kvlift_layout,
    json: *mut *mut c_char,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (layout, out) = unsafe { (borrow(layout, "layout")?, Out::new(json, "json")?) };
        out.give_text(layout.0.to_json()?)
    })
}

/// Makes a layout from what `kvlift_layout_to_json` printed.
///
/// Ownership: the caller releases `*layout`. Borrows `json`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_BAD_FORMAT` for malformed JSON, a missing or invalid field, or a newer
/// version.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_json(
    json: *const c_char,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (json, out) = unsafe { (borrow_text(json, "json")?, Out::new(layout, "layout")?) };
        out.give(kvlift_layout(Arc::new(Layout::from_json(json)?)))
    })
}
