//! Plain driver and system calls for `kvlift bench`: the baselines, reading results back without
//! kvlift, and the life of its peer.
//!
//! This file is compiled into the command, not the library.

#[path = "cuda/batch.rs"]
mod batch;

use anyhow::{Context, Result};
use batch::BatchCall;
pub use batch::Copies;
use cudarc::driver::result::{self, stream::StreamKind};
use cudarc::driver::sys::{self, CUdevice, CUstream};

/// Has this process killed when the thread that started it ends.
pub fn die_with_parent() -> Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } != 0 {
        return Err(std::io::Error::last_os_error()).context("prctl");
    }
    Ok(())
}

/// A stream, with its GPU's context current on this thread.
pub struct Driver {
    device: CUdevice,
    stream: CUstream,
    batch: Option<BatchCall>,
}

impl Driver {
    /// The library has found this GPU, so the driver is loaded and initialised.
    pub fn open(ordinal: u32) -> Result<Self> {
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: `device` came from the driver, and `drop` releases its context.
        let batch = unsafe {
            result::ctx::set_current(result::primary_ctx::retain(device)?)?;
            BatchCall::find()
        };
        Ok(Self { device, stream: result::stream::create(StreamKind::NonBlocking)?, batch })
    }

    pub fn stream(&self) -> *mut std::ffi::c_void {
        self.stream.cast()
    }

    pub fn has_batch(&self) -> bool {
        self.batch.is_some()
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        Ok(unsafe { result::stream::synchronize(self.stream) }?)
    }

    /// One `cuMemcpyAsync` for each copy, then a wait.
    ///
    /// # Safety
    /// The ranges are valid, and nothing else uses the destinations.
    pub unsafe fn copy_each(&self, copies: &Copies) -> Result<()> {
        for (from, to, size) in copies.iter() {
            // SAFETY: the caller vouches for the ranges.
            unsafe { sys::cuMemcpyAsync(to, from, size, self.stream) }
                .result()
                .context("cuMemcpyAsync")?;
        }
        self.synchronize()
    }

    /// One `cuMemcpyBatchAsync` for all, then a wait.
    ///
    /// # Safety
    /// As `copy_each`; there is at least one copy.
    pub unsafe fn copy_batch(&self, copies: &Copies) -> Result<()> {
        let batch = self.batch.context("the driver has no batch call")?;
        // SAFETY: the stream is not the legacy one, and the caller vouches for the ranges.
        unsafe { batch.call(copies, self.stream) }.result().context("cuMemcpyBatchAsync")?;
        self.synchronize()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // SAFETY: this undoes `open`.
        unsafe {
            let _ = result::stream::destroy(self.stream);
            let _ = result::primary_ctx::release(self.device);
        }
    }
}
