//! Finds the driver, and turns its status codes into errors.

use crate::error::{Error, Result, bail};
use cudarc::driver::sys::{self, CUresult};
use std::ffi::CStr;
use std::sync::OnceLock;

/// The oldest driver that loads the kernels' PTX: CUDA 12.0.
const OLDEST_VERSION: i32 = 12_000;

/// Every entry point called through cudarc, which panics on a missing one.
const SYMBOLS: &str = "cuCtxPopCurrent_v2 cuCtxPushCurrent_v2 cuCtxGetStreamPriorityRange \
    cuDeviceGet cuDeviceGetAttribute cuDeviceGetCount cuDeviceGetName cuDeviceGetPCIBusId \
    cuDevicePrimaryCtxRelease_v2 cuDevicePrimaryCtxRetain cuDriverGetVersion cuEventCreate \
    cuEventDestroy_v2 cuEventQuery cuEventRecord cuGetErrorName cuGetErrorString cuInit \
    cuLaunchKernel cuMemAlloc_v2 cuMemFree_v2 cuMemGetAddressRange_v2 cuMemGetInfo_v2 \
    cuMemHostRegister_v2 cuMemHostUnregister cuMemcpyAsync cuModuleGetFunction cuModuleLoadData \
    cuPointerGetAttribute cuStreamQuery \
    cuModuleUnload cuPointerGetAttributes cuStreamCreateWithPriority cuStreamDestroy_v2 \
    cuStreamGetCtx cuStreamGetId cuStreamIsCapturing cuStreamSynchronize cuStreamWaitEvent \
    cuStreamWaitValue32_v2 cuStreamWriteValue32_v2 cuThreadExchangeStreamCaptureMode";

/// Calls a driver function and checks its status. Needs an `unsafe` block around it.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::sys::cuda::driver::check(
            stringify!($function),
            cudarc::driver::sys::$function($($argument),*),
        )
    };
}
pub(super) use cu;

pub fn check(function: &str, status: CUresult) -> Result<()> {
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => bail!(OutOfMemory, "{}", describe(function, status)),
        _ => bail!(Cuda, "{}", describe(function, status)),
    }
}

#[cold]
fn describe(function: &str, status: CUresult) -> String {
    let [name, meaning] = [sys::cuGetErrorName, sys::cuGetErrorString].map(|look_up| {
        let mut text = std::ptr::null();
        // SAFETY: the driver is loaded, and gives a static string or leaves NULL.
        unsafe {
            look_up(status, &mut text);
            if text.is_null() { "unknown".into() } else { CStr::from_ptr(text).to_string_lossy() }
        }
    });
    format!("{function} failed with {name} ({meaning})")
}

/// Loads and initialises the driver, once. Returns its version, as 12080 for CUDA 12.8.
pub fn load() -> Result<i32> {
    static LOADED: OnceLock<Result<i32, String>> = OnceLock::new();
    LOADED.get_or_init(probe).clone().map_err(Error::CudaUnavailable)
}

fn probe() -> Result<i32, String> {
    // SAFETY: loading NVIDIA's driver library runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err("libcuda.so.1 was not found; it comes with the NVIDIA driver".into());
    }
    for name in SYMBOLS.split_whitespace() {
        // SAFETY: the library is present, and the symbol is only looked up.
        if unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_err() {
            return Err(format!("the driver lacks {name}; kvlift needs CUDA 12.0 or later"));
        }
    }
    let mut version = 0;
    // SAFETY: both symbols were found above, and `version` outlives the call.
    unsafe { cu!(cuInit(0)).and_then(|()| cu!(cuDriverGetVersion(&mut version))) }
        .map_err(|error| error.to_string())?;
    if version < OLDEST_VERSION {
        let (major, minor) = (version / 1000, version % 1000 / 10);
        return Err(format!(
            "the driver supports CUDA {major}.{minor}; kvlift needs 12.0 or later"
        ));
    }
    Ok(version)
}

#[cfg(test)]
mod tests {
    use super::SYMBOLS;

    #[test]
    fn every_function_called_is_probed_first() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/sys/cuda");
        let mut calls = 0;
        for file in std::fs::read_dir(folder).unwrap() {
            let source = std::fs::read_to_string(file.unwrap().path()).unwrap();
            for rest in source.split(concat!("cu!", "(")).skip(1) {
                let name = rest.trim_start().split('(').next().unwrap();
                assert!(SYMBOLS.split_whitespace().any(|probed| probed == name), "{name}");
                calls += 1;
            }
        }
        assert!(calls > 30);
    }
}
