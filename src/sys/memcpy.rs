//! Copying that bypasses the CPU's caches.
//!
//! The C library does this for one huge `memcpy`, but cannot know that many small ones add up to a
//! huge job. An ordinary store first reads the line that it overwrites, which wastes a third of
//! the memory bandwidth and evicts the server's own data.

use std::ptr;

/// Makes streaming copies, which become visible to other threads when this is dropped.
pub struct Streaming(std::marker::PhantomData<*mut u8>);

impl Streaming {
    pub fn begin() -> Self {
        Self(std::marker::PhantomData)
    }

    /// # Safety
    /// As `ptr::copy_nonoverlapping`; `dst` is not accessed again until `self` is dropped.
    #[cfg(target_arch = "x86_64")]
    pub unsafe fn copy(&self, src: *const u8, dst: *mut u8, len: usize) {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};
        const LINE: usize = 64;
        // Only whole cache lines are streamed: partial ones are slower than ordinary stores.
        let head = ((dst as usize).wrapping_neg() % LINE).min(len);
        let tail = head + (len - head) / LINE * LINE;
        // SAFETY: every offset is below `len`, `dst + head` is aligned to a line, and SSE2 is part
        // of x86-64. `drop` fences the streaming stores.
        unsafe {
            ptr::copy_nonoverlapping(src, dst, head);
            for offset in (head..tail).step_by(LINE) {
                let (from, to) =
                    (src.add(offset).cast::<__m128i>(), dst.add(offset).cast::<__m128i>());
                let line = [0, 1, 2, 3].map(|quarter| _mm_loadu_si128(from.add(quarter)));
                for (quarter, value) in line.into_iter().enumerate() {
                    _mm_stream_si128(to.add(quarter), value);
                }
            }
            ptr::copy_nonoverlapping(src.add(tail), dst.add(tail), len - tail);
        }
    }

    /// # Safety
    /// As `ptr::copy_nonoverlapping`.
    #[cfg(not(target_arch = "x86_64"))]
    pub unsafe fn copy(&self, src: *const u8, dst: *mut u8, len: usize) {
        // SAFETY: the caller's contract is this function's.
        unsafe { ptr::copy_nonoverlapping(src, dst, len) }
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: SSE is part of x86-64, and a fence has no preconditions.
        unsafe {
            std::arch::x86_64::_mm_sfence();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_length_and_misalignment_is_exact() {
        let src: Vec<u8> = (0..400).map(|i| (i % 251) as u8).collect();
        for (offset, len) in (0..65).flat_map(|offset| (0..260).map(move |len| (offset, len))) {
            let (mut dst, mut expected) = (vec![0xff; 400], vec![0xff; 400]);
            expected[offset..offset + len].copy_from_slice(&src[3..3 + len]);
            // SAFETY: both ranges lie inside their vectors.
            unsafe {
                Streaming::begin().copy(src.as_ptr().add(3), dst.as_mut_ptr().add(offset), len)
            };
            assert_eq!(dst, expected, "{len} bytes at {offset}");
        }
    }
}
