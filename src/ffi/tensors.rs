use super::arguments::{
    Out, borrow_array, borrow_optional_array, borrow_text, check_reserved, extensible, read_struct,
};
use super::layout::kvlift_layout;
use super::planes::DTYPES;
use super::status::{guard, kvlift_status};
use crate::error::bail;
use crate::layout::{Axes, Layout, MAX_ROLES, Tensor};
use std::ffi::c_char;
use std::sync::Arc;

/// A tensor as a runtime holds it, or several alike.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_tensor {
    pub struct_size: u32,
    pub element_bytes: u32,
    /// A letter for each axis: B blocks, L layers, F roles, T tokens, H heads, D a head's elements.
    /// One left out has size 1. L and F may come before a bar, and then number separate allocations:
    /// "L|FBTHD" is one tensor a layer.
    pub axes: *const c_char,
    /// One for each letter.
    pub shape: *const i64,
    /// In elements, one for each letter; those before a bar are ignored. NULL means dense.
    pub strides: *const i64,
    /// In bytes, from the start of each of its allocations.
    pub offset: u64,
    /// The number of its first allocation.
    pub allocation: u32,
    /// One of `KVLIFT_DTYPE_*`.
    pub dtype: i32,
    /// How many tokens one step along T stands for; 0 means 1.
    pub tokens_per_cell: u32,
    pub reserved: u32,
}
extensible!(kvlift_tensor, "KVLIFT_TENSOR_INIT");

/// Makes a layout from tensors that agree on blocks, layers, tokens and heads. Each brings the next
/// roles: give keys and values first, and then scales.
///
/// Ownership: the caller releases `*layout`. The tensors are copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_SHAPE_MISMATCH` if they disagree; `KVLIFT_ERR_UNSUPPORTED` unless D has stride
/// 1; those of `kvlift_layout_from_planes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_layout_from_tensors(
    tensors: *const kvlift_tensor,
    count: usize,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the struct's comments its arrays. The
    // caller's tensors are each `struct_size` after the last.
    guard(|| unsafe {
        let (out, mut next, mut parsed) = (Out::new(layout, "layout")?, tensors, Vec::new());
        if count > MAX_ROLES as usize {
            bail!(InvalidArgument, "count is {count}, but the limit is {MAX_ROLES}");
        }
        for name in (0..count).map(|index| format!("tensors[{index}]")) {
            let given = read_struct(next, &name)?;
            check_reserved(given.reserved, &name)?;
            let axes = Axes::parse(borrow_text(given.axes, &format!("{name}.axes"))?, &name)?;
            parsed.push(Tensor {
                shape: borrow_array(given.shape, axes.letters.len(), &format!("{name}.shape"))?,
                strides: borrow_optional_array(
                    given.strides,
                    axes.letters.len(),
                    &format!("{name}.strides"),
                )?,
                axes,
                element_bytes: given.element_bytes,
                dtype: DTYPES.parse(given.dtype, &format!("{name}.dtype"))?,
                tokens_per_cell: given.tokens_per_cell,
                first_allocation: given.allocation,
                offset: given.offset,
            });
            next = next.byte_add(given.struct_size as usize);
        }
        out.give(kvlift_layout(Arc::new(Layout::from_tensors(&parsed)?)))
    })
}
