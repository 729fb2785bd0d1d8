//! One GPU and its primary context, which the CUDA runtime and the frameworks share with us.

use super::api::api;
use super::batch::{BatchCall, RectangleBatch};
use super::deferred_free::DeferredFree;
use super::driver::{self, cu};
use crate::error::{Error, Result, bail};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdevice_attribute, CUresult, CUstreamCaptureMode};
use std::ffi::{CStr, CString};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::{fs, ptr};

pub struct Device {
    handle: CUdevice,
    pub(super) context: usize,
    /// A reset leaves the context's handle as it is, but changes this.
    context_id: u64,
    /// False once the driver has said that it does not support `cuMemHostRegister`.
    pub(super) registers_host_memory: AtomicBool,
    pub(super) has_clusters: bool,
    pub(super) batch: Option<BatchCall>,
    pub(super) rectangle_batch: Option<RectangleBatch>,
    deferred_free: DeferredFree,
    pub ordinal: u32,
    pub name: CString,
    pub driver_version: u32,
    pub multiprocessors: u32,
    pub numa_node: Option<u32>,
}

/// Proof that a device's context is current on this thread. Dropping it restores the caller's.
pub struct Current<'a> {
    pub(super) device: &'a Device,
    capture_mode: CUstreamCaptureMode,
    this_thread_only: PhantomData<*mut ()>,
}

pub struct DeviceMemory {
    pub free_bytes: u64,
    pub total_bytes: u64,
}

impl Device {
    pub fn open(ordinal: u32, deferred_free: DeferredFree) -> Result<Arc<Self>> {
        let driver_version = driver::load()? as u32;
        let mut count = 0;
        // SAFETY: the driver is loaded, and `count` outlives the call.
        unsafe { cu!(cuDeviceGetCount(&mut count)) }?;
        if ordinal >= count as u32 {
            bail!(
                CudaUnavailable,
                "options.device is {ordinal}, but the number of GPUs is {count}"
            );
        }
        let mut handle = 0;
        let mut name = [0u8; 256];
        let mut bus = [0u8; 32];
        let mut multiprocessors = 0;
        let mut registers_host_memory = 0;
        let mut has_clusters = 0;
        let mut context = ptr::null_mut();
        let mut context_id = 0;
        let attribute = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let registers = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED;
        let clusters = CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH;
        // SAFETY: each output is a local, and each buffer is longer than the length given for it.
        unsafe {
            cu!(cuDeviceGet(&mut handle, ordinal as i32))?;
            cu!(cuDeviceGetName(name.as_mut_ptr().cast(), 255, handle))?;
            cu!(cuDeviceGetPCIBusId(bus.as_mut_ptr().cast(), 31, handle))?;
            cu!(cuDeviceGetAttribute(&mut multiprocessors, attribute, handle))?;
            cu!(cuDeviceGetAttribute(&mut registers_host_memory, registers, handle))?;
            cu!(cuDeviceGetAttribute(&mut has_clusters, clusters, handle))?;
            cu!(cuDevicePrimaryCtxRetain(&mut context, handle))
                .map_err(|error| Error::CudaUnavailable(format!("GPU {ordinal}: {error}")))?;
            if let Err(error) = cu!(cuCtxGetId(context, &mut context_id)) {
                let _ = cu!(cuDevicePrimaryCtxRelease_v2(handle));
                return Err(error);
            }
        }
        let node_file = format!(
            "/sys/bus/pci/devices/{}/numa_node",
            text(&bus).to_string_lossy().to_lowercase()
        );
        Ok(Arc::new(Self {
            handle,
            context: context as usize,
            context_id,
            registers_host_memory: AtomicBool::new(registers_host_memory != 0),
            has_clusters: has_clusters != 0,
            batch: BatchCall::find(),
            rectangle_batch: RectangleBatch::find(),
            deferred_free,
            ordinal,
            name: text(&name).to_owned(),
            driver_version,
            multiprocessors: multiprocessors as u32,
            // The file holds -1 where the machine has no nodes.
            numa_node: fs::read_to_string(node_file).ok().and_then(|node| node.trim().parse().ok()),
        }))
    }

    /// Makes the context current, in relaxed capture mode so that our calls cannot invalidate a
    /// graph that another thread is capturing.
    pub fn enter(&self) -> Result<Current<'_>> {
        if self.was_reset() {
            bail!(
                Cuda,
                "GPU {} was reset after this context began to use it: make a new context",
                self.ordinal
            );
        }
        let mut capture_mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: `self` retains the context. `Current` undoes both calls on this thread.
        unsafe {
            cu!(cuCtxPushCurrent_v2(self.context as CUcontext))?;
            if let Err(error) = cu!(cuThreadExchangeStreamCaptureMode(&mut capture_mode)) {
                let _ = cu!(cuCtxPopCurrent_v2(&mut ptr::null_mut()));
                return Err(error);
            }
        }
        Ok(Current { device: self, capture_mode, this_thread_only: PhantomData })
    }

    /// After a reset our handles dangle, and our device addresses may be somebody else's.
    fn was_reset(&self) -> bool {
        let mut id = 0;
        // SAFETY: `self` retains the context, and `id` is a local.
        match unsafe { (api().cuCtxGetId)(self.context as CUcontext, &mut id) } {
            CUresult::CUDA_SUCCESS => id != self.context_id,
            CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED | CUresult::CUDA_ERROR_INVALID_CONTEXT => {
                true
            }
            _ => false,
        }
    }

    pub fn has_batch_copy(&self) -> bool {
        self.batch.is_some()
    }

    pub fn memory(&self) -> Result<DeviceMemory> {
        let _current = self.enter()?;
        let mut free = 0;
        let mut total = 0;
        // SAFETY: the context is current, and both outputs are locals.
        unsafe { cu!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(DeviceMemory { free_bytes: free as u64, total_bytes: total as u64 })
    }

    /// Frees a resource of this device, on a thread where that is safe.
    ///
    /// A failure is dropped: it means that the context or the process is going, and the resource
    /// with it.
    pub(super) fn dispose(self: &Arc<Self>, free: impl FnOnce() -> Result<()> + Send + 'static) {
        let device = self.clone();
        self.deferred_free.dispose(move || {
            if let Ok(_current) = device.enter() {
                let _ = free();
            }
        });
    }
}

fn text(buffer: &[u8]) -> &CStr {
    CStr::from_bytes_until_nul(buffer).unwrap_or_default()
}

impl Drop for Device {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: this balances the retain in `open`; every resource holds the device until freed.
        self.deferred_free
            .dispose(move || drop(unsafe { cu!(cuDevicePrimaryCtxRelease_v2(handle)) }));
    }
}

impl Drop for Current<'_> {
    fn drop(&mut self) {
        // SAFETY: this undoes `enter`, on the same thread.
        unsafe {
            let _ = cu!(cuThreadExchangeStreamCaptureMode(&mut self.capture_mode));
            let _ = cu!(cuCtxPopCurrent_v2(&mut ptr::null_mut()));
        }
    }
}
