use super::arguments::{Out, borrow_text, extensible, read_struct};
use super::layout::kvlift_layout;
use super::planes::DTYPES;
use super::status::{guard, kvlift_status};
use crate::layout::{Dimensions, Geometry, Layout, PRESETS, Padding};
use std::ffi::c_char;
use std::sync::Arc;

/// One rank's cache, for a preset.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_preset_config {
    pub struct_size: u32,
    pub num_blocks: u32,
    pub num_layers: u32,
    /// 2 for keys and values, or 1 for an MLA latent; 0 means 2. Scales add as many again.
    pub num_roles: u32,
    /// Tokens in a block.
    pub page_size: u32,
    pub num_heads: u32,
    /// Elements in one head's key.
    pub head_size: u32,
    /// 0 means `head_size`.
    pub value_head_size: u32,
    /// One of `KVLIFT_DTYPE_*`, which must be named.
    pub dtype: i32,
    /// For each token and head. 0 means the preset's own: with FP4 one for each 16 elements, with 8-bit
    /// elements 4 in "vllm.row_scales.*" and one for each 32 in "sglang.gpu.mxfp8", and otherwise none.
    pub scale_bytes: u32,
    /// For padded pages: the bytes from one block to the next, in the keys' tensor. 0 means no padding.
    pub block_stride: u64,
    /// For memory that kvlift allocates. A power of two; 0 means 1.
    pub alignment: u32,
    /// One of `KVLIFT_DTYPE_*`. 0 means the type of the preset's own scales, if it has only one.
    pub scale_dtype: i32,
    /// For layers with gaps between them in one allocation: the bytes from one layer to the next, in
    /// the keys' tensor. 0 means no gaps.
    pub layer_stride: u64,
}
extensible!(kvlift_preset_config, "KVLIFT_PRESET_CONFIG_INIT");

/// Makes the layout that a runtime uses, by a name such as "trtllm.hnd" or "vllm.packed.nhd".
///
/// Ownership: the caller releases `*layout`. `config` is copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or an unknown name; then the
/// message lists the known ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_preset(
    preset: *const c_char,
    config: *const kvlift_preset_config,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the three pointers.
        let (name, config, out) = unsafe {
            (
                borrow_text(preset, "preset")?,
                read_struct(config, "config")?,
                Out::new(layout, "layout")?,
            )
        };
        let kvlift_preset_config {
            num_blocks,
            num_layers,
            head_size,
            value_head_size,
            scale_bytes,
            block_stride,
            layer_stride,
            alignment,
            ..
        } = config;
        let num_roles = if config.num_roles == 0 { 2 } else { config.num_roles };
        let dimensions = Dimensions {
            num_blocks,
            num_layers,
            num_roles,
            page_size: config.page_size,
            num_heads: config.num_heads,
        };
        let geometry = Geometry {
            dimensions,
            head_size,
            value_head_size,
            dtype: DTYPES.parse(config.dtype, "dtype")?,
            scale_bytes,
            scale_dtype: DTYPES.parse(config.scale_dtype, "scale_dtype")?,
            padding: Padding { block_stride, layer_stride },
            alignment,
        };
        out.give(kvlift_layout(Arc::new(Layout::from_preset(name, geometry)?)))
    })
}

/// Returns the name of a preset. Later releases may number them differently.
///
/// Ownership: a static string.
/// Threads: any.
/// Errors: none; an index past the last gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kvlift_preset_name(index: usize) -> *const c_char {
    PRESETS.get(index).map_or(std::ptr::null(), |preset| preset.name.as_ptr())
}
