//! Initialises the driver, and turns its status codes into errors.

use super::api::{self, api};
use crate::error::{Error, Result, bail};
use cudarc::driver::sys::CUresult;
use std::sync::OnceLock;

/// The oldest driver that loads the kernels' PTX: CUDA 12.0.
const OLDEST_VERSION: i32 = 12_000;

/// Calls a driver function and checks its status. Needs an `unsafe` block around it.
macro_rules! cu {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::sys::cuda::driver::check(
            stringify!($function),
            ($crate::sys::cuda::api::api().$function)($($argument),*),
        )
    };
}
pub(super) use cu;

pub fn check(function: &str, status: CUresult) -> Result<()> {
    let message = || api().describe(function, status);
    match status {
        CUresult::CUDA_SUCCESS => Ok(()),
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => bail!(OutOfMemory, "{}", message()),
        _ => bail!(Cuda, "{}", message()),
    }
}

/// Loads and initialises the driver, once. Returns its version, as 12080 for CUDA 12.8.
pub fn load() -> Result<i32> {
    static LOADED: OnceLock<Result<i32, String>> = OnceLock::new();
    LOADED.get_or_init(initialise).clone().map_err(Error::CudaUnavailable)
}

fn initialise() -> Result<i32, String> {
    api::load()?;
    let mut version = 0;
    // SAFETY: the call takes no pointer.
    unsafe { cu!(cuInit(0)) }.map_err(|error| error.to_string())?;
    // SAFETY: `version` outlives the call.
    unsafe { cu!(cuDriverGetVersion(&mut version)) }.map_err(|error| error.to_string())?;
    if version < OLDEST_VERSION {
        let major = version / 1000;
        let minor = version % 1000 / 10;
        return Err(format!(
            "the driver supports CUDA {major}.{minor}; kvlift needs 12.0 or later"
        ));
    }
    Ok(version)
}
