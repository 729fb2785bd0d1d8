//! Runs `kernels/zero_copy.cu` over a list of copies that is uploaded once.

use super::copies::Copies;
use super::cuda::cu;
use super::driver::{DeviceBytes, Driver};
use anyhow::Result;
use cudarc::driver::sys::{CUfunction, CUmodule};
use std::ptr;

const PTX: &str = concat!(include_str!("../../kernels/zero_copy.ptx"), "\0");
const THREADS: u32 = 256;

pub struct ZeroCopy<'a> {
    driver: &'a Driver,
    module: CUmodule,
    kernel: CUfunction,
    regions: DeviceBytes,
    count: u32,
}

impl<'a> ZeroCopy<'a> {
    pub fn new(driver: &'a Driver, copies: &Copies) -> Result<Self> {
        let table: Vec<_> =
            copies.iter().map(|copy| [copy.from, copy.to, copy.size as u64]).collect();
        let regions = DeviceBytes::new(driver, &table, 1)?;
        let count = table.len().try_into()?;
        let mut module = ptr::null_mut();
        let mut kernel = ptr::null_mut();
        // SAFETY: the text ends in a NUL, and the module has that kernel.
        unsafe {
            cu!(cuModuleLoadData(&mut module, PTX.as_ptr().cast()))?;
            cu!(cuModuleGetFunction(&mut kernel, module, c"zero_copy".as_ptr()))?;
            Ok(Self { driver, module, kernel, regions, count })
        }
    }

    /// Launches the kernel on the driver's stream, and waits for it.
    ///
    /// # Safety
    /// As `Stream::copy_each`, for ranges of device or pinned memory.
    pub unsafe fn run(&self) -> Result<()> {
        let mut arguments = [ptr::from_ref(&self.regions.address).cast_mut().cast()];
        let arguments = arguments.as_mut_ptr();
        let extra = ptr::null_mut();
        let Self { kernel, count, driver, .. } = *self;
        // SAFETY: the kernel takes the table's address, and the caller vouches for what that names.
        driver.stream.run(|stream| unsafe {
            cu!(cuLaunchKernel(kernel, count, 1, 1, THREADS, 1, 1, 0, stream.0, arguments, extra))
        })
    }
}

impl Drop for ZeroCopy<'_> {
    fn drop(&mut self) {
        let _ = self.driver.stream.synchronize();
        // SAFETY: `new` loaded it, and its launches have ended.
        let _ = unsafe { cu!(cuModuleUnload(self.module)) };
    }
}
