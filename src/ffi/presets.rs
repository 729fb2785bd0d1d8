//! The layouts of known runtimes, by name.

use super::arguments::{Out, borrow_text, extensible, read_struct};
use super::dtype::DTYPES;
use super::handles::kvlift_layout;
use super::status::{guard, kvlift_status};
use crate::error::Result;
use crate::layout::{Dimensions, Geometry, Layout, PRESETS, Padding};
use std::ffi::c_char;

/// The dimensions of one rank's cache, for `kvlift_layout_from_preset`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_preset_config {
    pub struct_size: u32,
    pub num_blocks: u32,
    pub num_layers: u32,
    /// 2 for keys and values, or 1 for an MLA latent; 0 means 2. Do not count scales: if there are
    /// any, the layout gets one more role for the scales of each of these.
    pub num_roles: u32,
    /// The number of tokens in a block.
    pub page_size: u32,
    /// The number of KV heads on this rank.
    pub num_heads: u32,
    /// The number of elements in one head's key, or in an MLA latent.
    pub head_size: u32,
    /// The number of elements in one head's value; 0 means `head_size`.
    pub value_head_size: u32,
    /// One of `KVLIFT_DTYPE_*`, other than `KVLIFT_DTYPE_UNNAMED`.
    pub dtype: i32,
    /// The bytes of quantisation scales for one token of one head. 0 gives the preset's default:
    /// - With FP4, one byte for every 16 elements.
    /// - With 8-bit elements in a "vllm.row_scales.*" preset, 4 bytes.
    /// - With 8-bit elements in "sglang.gpu.mxfp8", one byte for every 32 elements.
    /// - Otherwise no scales.
    pub scale_bytes: u32,
    /// If each block is followed by padding: the bytes from the start of one block to the start of
    /// the next, in the tensor that holds the keys. 0 means no padding.
    pub block_stride: u64,
    /// Memory that kvlift allocates for the layout starts at a multiple of this. A power of two; 0
    /// means 1.
    pub alignment: u32,
    /// The type of the scales, one of `KVLIFT_DTYPE_*`. With 0, the preset's default scales have
    /// the type that the runtime gives them, if it has only one; other scales are unnamed.
    pub scale_dtype: i32,
    /// If the layers share an allocation and each is followed by padding: the bytes from the start
    /// of one layer to the start of the next, in the tensor that holds the keys. 0 means no
    /// padding.
    pub layer_stride: u64,
}
extensible!(kvlift_preset_config, "KVLIFT_PRESET_CONFIG_INIT");

impl kvlift_preset_config {
    fn parse(&self) -> Result<Geometry> {
        let dimensions = Dimensions {
            num_blocks: self.num_blocks,
            num_layers: self.num_layers,
            num_roles: if self.num_roles == 0 { 2 } else { self.num_roles },
            page_size: self.page_size,
            num_heads: self.num_heads,
        };
        Ok(Geometry {
            dimensions,
            head_size: self.head_size,
            value_head_size: self.value_head_size,
            dtype: DTYPES.parse(self.dtype, "dtype")?,
            scale_bytes: self.scale_bytes,
            scale_dtype: DTYPES.parse(self.scale_dtype, "scale_dtype")?,
            padding: Padding { block_stride: self.block_stride, layer_stride: self.layer_stride },
            alignment: self.alignment,
        })
    }
}

/// Makes the layout that a runtime uses, given the name of its preset, such as "trtllm.hnd" or
/// "vllm.packed.nhd". docs/layouts.md describes each preset.
///
/// Ownership: the caller releases `*layout`. `config` is copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field outside its limits, or for an unknown name, in
/// which case the message lists the known ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_preset(
    preset: *const c_char,
    config: *const kvlift_preset_config,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let name = borrow_text(preset, "preset")?;
        let config = read_struct(config, "config")?;
        let out = Out::new(layout, "layout")?;
        let layout = Layout::from_preset(name, config.parse()?)?;
        out.give(kvlift_layout::new(layout))
    })
}

/// Returns the name of the preset at `index`, counting from 0, so that you can list them all. Later
/// releases may number the presets differently.
///
/// Ownership: a static string.
/// Threads: any.
/// Errors: none; an index past the last gives NULL.
#[unsafe(no_mangle)]
pub extern "C" fn kvlift_preset_name(index: usize) -> *const c_char {
    match PRESETS.get(index) {
        Some(preset) => preset.name.as_ptr(),
        None => std::ptr::null(),
    }
}
