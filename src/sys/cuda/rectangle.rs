//! The copy engine's two-dimensional copy.

use super::device::Current;
use super::driver::cu;
use super::stream::Stream;
use crate::error::Result;
use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemorytype};
use std::ptr;

/// Rows of `width` bytes. Each pair has the source's number, and then the destination's.
pub struct Rectangle {
    pub starts: [u64; 2],
    /// From one row to the next: at least `width`, and below 2 GiB.
    pub pitches: [u64; 2],
    pub width: u64,
    pub rows: u64,
}

impl Current<'_> {
    /// # Safety
    /// On each side, the rows lie in one piece of device or pinned memory that stays valid until the
    /// copy has run. No row that is written overlaps another row.
    pub unsafe fn copy_rectangle(&self, stream: Stream, rectangle: &Rectangle) -> Result<()> {
        let Rectangle { starts, pitches, width, rows } = *rectangle;
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            srcHost: ptr::null(),
            srcDevice: starts[0],
            srcArray: ptr::null_mut(),
            srcPitch: pitches[0] as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CUmemorytype::CU_MEMORYTYPE_UNIFIED,
            dstHost: ptr::null_mut(),
            dstDevice: starts[1],
            dstArray: ptr::null_mut(),
            dstPitch: pitches[1] as usize,
            WidthInBytes: width as usize,
            Height: rows as usize,
        };
        // SAFETY: a `Stream` is live, and `copy` is read during the call; the caller vouches for the rest.
        unsafe { cu!(cuMemcpy2DAsync_v2(&copy, stream.enter()?.raw())) }
    }
}
