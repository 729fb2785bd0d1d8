//! What every call of the C API has in common: its status, its output and its handles.

use anyhow::{Result, bail};
use kvlift::ffi::*;
use std::ffi::{CStr, c_char};

/// For strings that the library returns, which are never NULL and are valid when returned.
pub fn text(string: *const c_char) -> String {
    // SAFETY: the caller passes such a string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

pub fn check(status: kvlift_status) -> Result<()> {
    if status != KVLIFT_OK {
        bail!("{}", text(kvlift_last_error()));
    }
    Ok(())
}

/// Makes a call whose last argument is its output.
pub fn output<T>(mut value: T, call: impl FnOnce(&mut T) -> kvlift_status) -> Result<T> {
    check(call(&mut value))?;
    Ok(value)
}

macro_rules! handle {
    ($name:ident, $raw:ty, $release:ident) => {
        pub struct $name(pub(super) *mut $raw);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this value owns the handle.
                unsafe { $release(self.0) }
            }
        }
    };
}
pub(super) use handle;
