//! `cuMemcpyBatchAsync` and its 3-D form, whose presence and signatures depend on the driver.
//!
//! CUDA 12.8 added it with nine arguments; 13.0 added `_v2` with eight. Each exported name has one
//! signature for good, so looking it up by name is right on every driver.

use super::api::api;
use cudarc::driver::sys::{CUDA_MEMCPY3D_BATCH_OP, CUresult, CUstream};

/// A list of copies, in the form that the driver takes.
#[derive(Default)]
pub struct Copies {
    pub sources: Vec<u64>,
    pub destinations: Vec<u64>,
    pub sizes: Vec<usize>,
}

impl Copies {
    pub fn push(&mut self, source: u64, destination: u64, size: u64) {
        self.sources.push(source);
        self.destinations.push(destination);
        self.sizes.push(size as usize);
    }

    /// Each copy as (source, destination, size).
    #[cfg(test)]
    pub fn iter(&self) -> impl Iterator<Item = (u64, u64, usize)> {
        (0..self.sizes.len()).map(|i| (self.sources[i], self.destinations[i], self.sizes[i]))
    }
}

/// `CUmemcpyAttributes`.
#[repr(C)]
pub struct Attributes {
    source_access_order: u32,
    location_hints: [u32; 4],
    flags: u32,
}

const ACCESS_IN_STREAM_ORDER: u32 = 1;

type Addresses = *const u64;
type Sizes = *const usize;
#[rustfmt::skip]
type Cuda12 = unsafe extern "C" fn(
    Addresses, Addresses, Sizes, usize, *const Attributes, Sizes, usize, *mut usize, CUstream,
) -> CUresult;
#[rustfmt::skip]
type Cuda13 = unsafe extern "C" fn(
    Addresses, Addresses, Sizes, usize, *const Attributes, Sizes, usize, CUstream,
) -> CUresult;

#[derive(Clone, Copy)]
pub enum BatchCall {
    Cuda12(Cuda12),
    Cuda13(Cuda13),
}

impl BatchCall {
    /// The driver is loaded.
    pub fn find() -> Option<Self> {
        // SAFETY: each name is given the signature that `cuda.h` declares for it.
        unsafe {
            let newer = api().optional("cuMemcpyBatchAsync_v2").map(Self::Cuda13);
            newer.or(api().optional("cuMemcpyBatchAsync").map(Self::Cuda12))
        }
    }

    /// # Safety
    /// A context is current, `stream` is not the legacy default stream, the lists are equally long
    /// and not empty, and the copies are independent and stay valid until they have run.
    pub unsafe fn call(self, copies: &Copies, stream: CUstream) -> CUresult {
        let attributes = Attributes {
            source_access_order: ACCESS_IN_STREAM_ORDER,
            location_hints: [0; 4],
            flags: 0,
        };
        let to = copies.destinations.as_ptr();
        let from = copies.sources.as_ptr();
        let sizes = copies.sizes.as_ptr();
        let count = copies.sizes.len();
        // SAFETY: the lists outlive the call, which only reads them; the caller vouches for the rest.
        unsafe {
            match self {
                Self::Cuda12(call) => {
                    call(to, from, sizes, count, &attributes, &0, 1, &mut 0, stream)
                }
                Self::Cuda13(call) => call(to, from, sizes, count, &attributes, &0, 1, stream),
            }
        }
    }
}

type Operations = *mut CUDA_MEMCPY3D_BATCH_OP;

/// `cuMemcpy3DBatchAsync`. Like `cuMemcpyBatchAsync`, it came with CUDA 12.8 and lost an argument in 13.0.
#[derive(Clone, Copy)]
pub enum RectangleBatch {
    Cuda12(unsafe extern "C" fn(usize, Operations, *mut usize, u64, CUstream) -> CUresult),
    Cuda13(unsafe extern "C" fn(usize, Operations, u64, CUstream) -> CUresult),
}

impl RectangleBatch {
    /// The driver is loaded.
    pub fn find() -> Option<Self> {
        // SAFETY: each name is given the signature that `cuda.h` declares for it.
        unsafe {
            let newer = api().optional("cuMemcpy3DBatchAsync_v2").map(Self::Cuda13);
            newer.or(api().optional("cuMemcpy3DBatchAsync").map(Self::Cuda12))
        }
    }
}
