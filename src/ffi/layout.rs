//! Layouts of the named kinds, and what can be asked of any layout.

use super::arguments::{
    Constants, Out, OutStruct, borrow, borrow_text, constants, extensible, read_struct, release,
};
use super::dtype::DTYPES;
use super::handles::kvlift_layout;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{Config, HeadOrder, Kind, Layout};
use std::ffi::c_char;

/// One allocation, with its regions in the order [block][layer][role]. Each block is padded to a
/// multiple of `alignment`.
pub const KVLIFT_LAYOUT_FULLY_CONTIGUOUS: i32 = 0;
/// One allocation for each layer, with its regions in the order [block][role].
pub const KVLIFT_LAYOUT_LAYER_SEPARATE_BLOCK_FIRST: i32 = 1;
/// One allocation for each layer, with its regions in the order [role][block].
pub const KVLIFT_LAYOUT_LAYER_SEPARATE_OUTER_FIRST: i32 = 2;

/// The cells of a region are in the order [token][head].
pub const KVLIFT_HEAD_ORDER_NHD: i32 = 0;
/// The cells of a region are in the order [head][token].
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

/// Describes a layout of one of the named kinds, `KVLIFT_LAYOUT_*`. Each region (the part of one
/// block that belongs to one layer and role) is `page_size * inner_dim * dtype_width_bytes`
/// contiguous bytes.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_layout_config {
    pub struct_size: u32,
    /// One of `KVLIFT_LAYOUT_*`.
    pub kind: i32,
    pub num_blocks: u32,
    /// At most 16384.
    pub num_layers: u32,
    /// The number of roles: 2 for keys and values, or 1 for an MLA latent.
    pub outer_dim: u32,
    /// The number of tokens in a block.
    pub page_size: u32,
    /// The number of elements for one token in one region: heads times head size.
    pub inner_dim: u32,
    /// The size of an element: 1, 2, 4 or 8.
    pub dtype_width_bytes: u32,
    /// It must divide `inner_dim`; 0 means 1.
    pub num_heads: u32,
    /// One of `KVLIFT_HEAD_ORDER_*`.
    pub head_order: i32,
    /// A fully contiguous block is padded to a multiple of this, and memory that kvlift allocates
    /// for the layout starts at one. A power of two; 0 means 1.
    pub alignment: u32,
    /// One of `KVLIFT_DTYPE_*`. If it is named, its size must agree with `dtype_width_bytes`.
    pub dtype: i32,
}
extensible!(kvlift_layout_config, "KVLIFT_LAYOUT_CONFIG_INIT");

/// A layout's logical dimensions. The ids and ranges of a `kvlift_blocks` count in these.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_layout_info {
    pub struct_size: u32,
    pub num_blocks: u32,
    pub num_layers: u32,
    pub num_roles: u32,
    /// The number of tokens in a block.
    pub page_size: u32,
    pub num_heads: u32,
    /// How many separate address ranges the layout needs. A pool takes one memory for each.
    pub num_allocations: u32,
    pub reserved: u32,
    /// The bytes in a block, not counting padding.
    pub block_bytes: u64,
}
extensible!(kvlift_layout_info, "KVLIFT_LAYOUT_INFO_INIT");

/// A range of bytes in one of a layout's allocations.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct kvlift_location {
    /// The allocation's index.
    pub allocation: u32,
    pub reserved: u32,
    /// From the start of that allocation.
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
        let Some(config) = layout.config() else {
            bail!(Unsupported, "layout is not of a named kind: use kvlift_layout_get_plane");
        };
        Ok(Self {
            kind: KINDS.number(config.kind),
            num_blocks: layout.blocks,
            num_layers: layout.layers,
            outer_dim: layout.roles,
            page_size: layout.tokens,
            inner_dim: config.inner_dim,
            dtype_width_bytes: config.dtype_width_bytes,
            num_heads: layout.heads,
            head_order: HEAD_ORDERS.number(config.head_order),
            alignment: config.alignment,
            dtype: DTYPES.number(config.dtype),
            ..Self::default()
        })
    }
}

/// Makes a layout of one of the named kinds, `KVLIFT_LAYOUT_*`.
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let config = read_struct(config, "config")?;
        let out = Out::new(layout, "layout")?;
        let layout = Layout::new(config.parse()?)?;
        out.give(kvlift_layout::new(layout))
    })
}

/// Makes a layout with the same cells as `layout`, for `num_blocks` blocks, packed for a lower tier
/// such as pinned memory or a file. It has one allocation, in which each block is one range that
/// holds layer after layer. Each layer keeps the order that it has in `layout`: HND stays HND, and
/// roles that are interleaved stay so. What is contiguous in a layer stays contiguous.
///
/// Cells are never padded, and `layout`'s padding is left out. There are two kinds of gap:
///
/// - A region starts at a multiple of the largest power of two, up to 16, that divides its size, so
///   that a GPU can move it in accesses that wide. Interleaved regions count as one, and a region
///   that directly follows the previous one in `layout` does so here too. If every region is a
///   multiple of 16 bytes, as it is with 132-byte cells and a page size of 4 or 64, there is no gap.
/// - Blocks are a multiple of 4096 bytes apart, which allows direct I/O on a file, unless that would
///   add more than a sixteenth. It never does for blocks of 64 KiB or more. Smaller blocks are
///   otherwise padded only to keep their regions aligned.
///
/// Later releases will pack the same `layout` in the same way, so a file can be reopened with it.
///
/// Ownership: the caller releases `*packed`. Borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` if `num_blocks` is 0, or makes a pool of 2^63 bytes or
/// more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_like(
    layout: *const kvlift_layout,
    num_blocks: u32,
    packed: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = Out::new(packed, "packed")?;
        out.give(kvlift_layout::new(layout.like(num_blocks)?))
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
/// Errors: `KVLIFT_ERR_UNSUPPORTED` unless the layout was made by `kvlift_layout_new`, or
/// from the JSON of one that was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_config(
    layout: *const kvlift_layout,
    config: *mut kvlift_layout_config,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = OutStruct::new(config, "config")?;
        out.write(kvlift_layout_config::of(layout)?)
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = OutStruct::new(info, "info")?;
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

/// Reports the least size in bytes of the memory for one allocation. That does not include any
/// padding after the last block.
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = Out::new(size, "size")?;
        out.write(layout.allocation_size(allocation)? as usize)
    })
}

/// Reports the allocation and offset of a region: the part of one block that belongs to one layer
/// and role. For its address in a pool, see `kvlift_pool_get_region`. If the layer lacks that role,
/// every field is 0.
///
/// Ownership: borrows `layout`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block, layer or role beyond the layout's counts;
/// `KVLIFT_ERR_UNSUPPORTED` if the region is not contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_get_region(
    layout: *const kvlift_layout,
    block: u32,
    layer: u32,
    role: u32,
    region: *mut kvlift_location,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = Out::new(region, "region")?;
        let location = layout.region(block, layer, role)?;
        out.write(kvlift_location {
            allocation: location.allocation,
            reserved: 0,
            offset: location.offset as usize,
            size: location.size as usize,
        })
    })
}

/// Gives a layout as a string of versioned JSON, which every later release can read.
///
/// Ownership: the caller frees `*json` with `kvlift_string_release`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_to_json(
    layout: *const kvlift_layout,
    json: *mut *mut c_char,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let layout = &borrow(layout, "layout")?.0;
        let out = Out::new(json, "json")?;
        out.give_text(layout.to_json()?)
    })
}

/// Makes a layout from the JSON that `kvlift_layout_to_json` gave.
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let json = borrow_text(json, "json")?;
        let out = Out::new(layout, "layout")?;
        out.give(kvlift_layout::new(Layout::from_json(json)?))
    })
}
