//! The plainest way to copy memory: one call for each range.

use super::copies::Copies;
use super::driver::Driver;
use anyhow::Result;
use std::ptr;

/// Makes each copy with a driver call, or with no driver a `memcpy`, and waits for them.
///
/// # Safety
/// The ranges are valid and disjoint, in host memory if there is no driver, and nothing else uses
/// the destinations.
pub unsafe fn copy_each(driver: Option<&Driver>, copies: &Copies) -> Result<()> {
    if let Some(driver) = driver {
        // SAFETY: the caller vouches for the ranges, and `run` waits.
        return driver.stream.run(|stream| unsafe { stream.copy_each(copies) });
    }
    for copy in copies.iter() {
        // SAFETY: the caller vouches for the ranges.
        unsafe { ptr::copy_nonoverlapping(copy.from as *const u8, copy.to as *mut u8, copy.size) };
    }
    Ok(())
}
