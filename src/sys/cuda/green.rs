//! Green contexts: shares of a GPU's multiprocessors. They use the memory, modules and events of its
//! primary context, so our work can go on their streams.

use super::api::{self, api};
use cudarc::driver::sys::{CUcontext, CUgreenCtx, CUresult, CUstream};
use std::ptr;
use std::sync::LazyLock;

type GetContexts = unsafe extern "C" fn(CUstream, *mut CUcontext, *mut CUgreenCtx) -> CUresult;

/// A driver without it makes no streams in green contexts.
static GET_CONTEXTS: LazyLock<Option<GetContexts>> =
    // SAFETY: `cuda.h` gives the function this type.
    LazyLock::new(|| unsafe { api::load().ok()?.optional("cuStreamGetCtx_v2") });

/// If `stream` is in a green context, the primary context that this is a share of.
///
/// # Safety
/// `stream` is live, or a default stream.
pub unsafe fn primary_of(stream: CUstream) -> Option<CUcontext> {
    let mut primary = ptr::null_mut();
    let mut green = ptr::null_mut();
    // SAFETY: the caller vouches for the stream, and both outputs are locals.
    let status = unsafe { (*GET_CONTEXTS)?(stream, &mut primary, &mut green) };
    (status == CUresult::CUDA_SUCCESS && !green.is_null()).then_some(primary)
}

/// The calling thread's current context, if that is a green one.
pub fn current() -> Option<CUcontext> {
    (*GET_CONTEXTS)?;
    let mut context = ptr::null_mut();
    // SAFETY: the driver is loaded, and `context` is a local. A failure leaves it NULL.
    unsafe { (api().cuCtxGetCurrent)(&mut context) };
    if context.is_null() {
        return None;
    }
    // SAFETY: NULL is the current context's default stream.
    let is_green = unsafe { primary_of(ptr::null_mut()) }.is_some();
    is_green.then_some(context)
}
