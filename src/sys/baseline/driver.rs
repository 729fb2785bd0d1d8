//! The driver's own streams, copies and memory.

use super::batch::{BatchCall, Copies};
use anyhow::{Context, Result};
use cudarc::driver::result::{self, stream::StreamKind};
use cudarc::driver::sys::{self, CUdevice, CUstream};
use std::time::{Duration, Instant};

/// A GPU whose context is current on this thread. What else this module makes borrows it.
pub struct Driver {
    pub stream: Stream,
    batch: Option<BatchCall>,
    _context: PrimaryContext,
}

struct PrimaryContext(CUdevice);

pub struct Stream(pub(super) CUstream);

pub(super) struct DeviceBytes(pub u64);

impl Driver {
    /// The library has found this GPU, so the driver is loaded and initialised.
    pub fn open(ordinal: u32) -> Result<Self> {
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: `device` came from the driver, and `PrimaryContext` releases its context.
        let batch = unsafe {
            result::ctx::set_current(result::primary_ctx::retain(device)?)?;
            BatchCall::find()
        };
        Ok(Self { _context: PrimaryContext(device), stream: Stream::new()?, batch })
    }

    pub fn has_batch(&self) -> bool {
        self.batch.is_some()
    }

    /// One `cuMemcpyBatchAsync` for all.
    ///
    /// # Safety
    /// As `Stream::copy_each`; there is at least one copy.
    pub unsafe fn copy_batch(&self, copies: &Copies) -> Result<()> {
        let batch = self.batch.context("the driver has no batch call")?;
        // SAFETY: the stream is not the legacy one, and the caller vouches for the ranges.
        unsafe { batch.call(copies, self.stream.0) }.result().context("cuMemcpyBatchAsync")
    }

    /// How long `cuMemHostAlloc` takes. The memory is freed again.
    pub fn time_host_alloc(&self, bytes: u64) -> Result<Duration> {
        let start = Instant::now();
        // SAFETY: the memory is never touched.
        unsafe {
            let memory = result::malloc_host(bytes as usize, 0).context("cuMemHostAlloc")?;
            let time = start.elapsed();
            Ok(result::free_host(memory).map(|()| time)?)
        }
    }
}

impl Stream {
    /// A `Driver` is open on this thread, and outlives the stream.
    pub fn new() -> Result<Self> {
        Ok(Self(result::stream::create(StreamKind::NonBlocking)?))
    }

    pub fn handle(&self) -> *mut std::ffi::c_void {
        self.0.cast()
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        Ok(unsafe { result::stream::synchronize(self.0) }?)
    }

    /// One `cuMemcpyAsync` for each copy.
    ///
    /// # Safety
    /// The ranges are valid, and nothing else uses the destinations, until the stream is synchronised.
    pub unsafe fn copy_each(&self, copies: &Copies) -> Result<()> {
        copies.iter().try_for_each(|(from, to, size)| {
            // SAFETY: the caller vouches for the ranges.
            unsafe { sys::cuMemcpyAsync(to, from, size, self.0) }.result().context("cuMemcpyAsync")
        })
    }

    /// # Safety
    /// As `copy_each`, for device memory.
    pub unsafe fn fill(&self, address: u64, size: u64, value: u8) -> Result<()> {
        // SAFETY: the caller vouches for the range.
        Ok(unsafe { result::memset_d8_async(address, value, size as usize, self.0) }?)
    }
}

impl DeviceBytes {
    /// `times` copies of `contents`, end to end.
    pub fn new<T: Copy>(driver: &Driver, contents: &[T], times: usize) -> Result<Self> {
        let (size, stream) = (size_of_val(contents), driver.stream.0);
        // SAFETY: each copy lies in the new allocation, and has ended before `contents` can go.
        unsafe {
            let bytes = Self(result::malloc_sync(times * size).context("cuMemAlloc")?);
            for index in 0..times {
                result::memcpy_htod_async(bytes.0 + (index * size) as u64, contents, stream)?;
            }
            driver.stream.synchronize().map(|()| bytes)
        }
    }
}

impl Drop for DeviceBytes {
    fn drop(&mut self) {
        // SAFETY: `new` allocated it, and the driver waits for work that uses it.
        let _ = unsafe { result::free_sync(self.0) };
    }
}

impl Drop for Stream {
    /// An error may have left work in flight, whose memory is about to go.
    fn drop(&mut self) {
        let _ = self.synchronize();
        // SAFETY: this undoes `new`.
        let _ = unsafe { result::stream::destroy(self.0) };
    }
}

impl Drop for PrimaryContext {
    fn drop(&mut self) {
        // SAFETY: this undoes the retain in `Driver::open`.
        let _ = unsafe { result::primary_ctx::release(self.0) };
    }
}
