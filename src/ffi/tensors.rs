//! Layouts from a runtime's tensors.

use super::arguments::{
    Out, borrow_array, borrow_optional_array, borrow_text, check_reserved, extensible, read_struct,
};
use super::dtype::DTYPES;
use super::handles::kvlift_layout;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{Axes, Layout, MAX_LAYERS, MAX_ROLES, Tensor};
use std::ffi::c_char;

/// Describes one of a runtime's cache tensors, or a set of tensors with the same shape and strides,
/// such as one for each layer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_tensor {
    pub struct_size: u32,
    /// The size of an element. If `dtype` is named, the two must agree.
    pub element_bytes: u32,
    /// One letter for each axis, outermost first: B for blocks, L for layers, F for roles, T for
    /// the tokens in a block, H for heads, and D for the elements of one head. An axis that is left
    /// out has length 1. L and F may come before a bar, and each index along them is then a
    /// separate allocation: "L|FBTHD" is one tensor for each layer.
    pub axes: *const c_char,
    /// The length of each axis, one for each letter.
    pub shape: *const i64,
    /// The stride of each axis in elements, one for each letter. Those of axes before a bar are
    /// ignored. NULL means that the tensor is contiguous, in the order of the letters.
    pub strides: *const i64,
    /// The bytes from the start of each of its allocations to the first element.
    pub offset: u64,
    /// The index of its first allocation, among all those of the layout.
    pub allocation: u32,
    /// One of `KVLIFT_DTYPE_*`.
    pub dtype: i32,
    /// For a format that interleaves the bytes of several tokens: how many tokens one step along T
    /// covers. 0 means 1.
    pub tokens_per_cell: u32,
    pub reserved: u32,
    /// NULL if the tensor has every layer of the layout. Otherwise a byte for each layer of the
    /// layout, which is 0 if that layer lacks this tensor's roles. The axis L counts only the other
    /// layers, and may then have length 0.
    pub layer_mask: *const u8,
    /// The length of `layer_mask`, at most 16384. It has no effect if that is NULL.
    pub layer_mask_size: usize,
}
extensible!(kvlift_tensor, "KVLIFT_TENSOR_INIT");

/// Makes a layout from up to 8 tensors, which must have the same numbers of blocks, layers, tokens
/// and heads. Each tensor adds its roles after those of the tensors before it, so give keys and
/// values first, and then their scales. A tensor with a `layer_mask` counts as having
/// `layer_mask_size` layers.
///
/// Ownership: the caller releases `*layout`. The descriptions are copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_SHAPE_MISMATCH` if the tensors disagree; `KVLIFT_ERR_UNSUPPORTED` unless the
/// axis D has stride 1; those of `kvlift_layout_from_planes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_tensors(
    tensors: *const kvlift_tensor,
    count: usize,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the struct's comments its arrays.
    guard(|| unsafe {
        let out = Out::new(layout, "layout")?;
        let tensors = read_tensors(tensors, count)?;
        out.give(kvlift_layout::new(Layout::from_tensors(&tensors)?))
    })
}

/// `first` is as for `read_struct`, and each of the `count` structs starts `struct_size` bytes
/// after the one before. Their arrays last for the export's call.
unsafe fn read_tensors<'a>(first: *const kvlift_tensor, count: usize) -> Result<Vec<Tensor<'a>>> {
    if count > MAX_ROLES as usize {
        bail!(InvalidArgument, "count is {count}, but the limit is {MAX_ROLES}");
    }
    let mut tensors = Vec::with_capacity(count);
    let mut next = first;
    for index in 0..count {
        let name = format!("tensors[{index}]");
        // SAFETY: the caller vouches for each struct, and for what it points to.
        unsafe {
            let given = read_struct(next, &name)?;
            tensors.push(given.parse(&name)?);
            next = next.byte_add(given.struct_size as usize);
        }
    }
    Ok(tensors)
}

impl kvlift_tensor {
    /// Each pointer is NULL, or is as its comment says and lasts for the export's call.
    unsafe fn parse<'a>(&self, name: &str) -> Result<Tensor<'a>> {
        check_reserved(self.reserved, name)?;
        let mask_size = self.layer_mask_size;
        if !self.layer_mask.is_null() && !(1..=MAX_LAYERS as usize).contains(&mask_size) {
            bail!(
                InvalidArgument,
                "{name}.layer_mask_size is {mask_size}, but must be 1 to {MAX_LAYERS}"
            );
        }
        // SAFETY: the caller vouches for the string and the arrays.
        unsafe {
            let letters = borrow_text(self.axes, &format!("{name}.axes"))?;
            let axes = Axes::parse(letters, name)?;
            let count = axes.letters.len();
            Ok(Tensor {
                axes,
                shape: borrow_array(self.shape, count, &format!("{name}.shape"))?,
                strides: borrow_optional_array(self.strides, count, &format!("{name}.strides"))?,
                element_bytes: self.element_bytes,
                dtype: DTYPES.parse(self.dtype, &format!("{name}.dtype"))?,
                tokens_per_cell: self.tokens_per_cell,
                first_allocation: self.allocation,
                offset: self.offset,
                layer_mask: borrow_optional_array(
                    self.layer_mask,
                    mask_size,
                    &format!("{name}.layer_mask"),
                )?,
            })
        }
    }
}
