//! Waiting for a transfer.

use super::call::{check, handle};
use anyhow::{Result, ensure};
use kvlift::ffi::*;
use std::ptr::null;

handle!(Request, kvlift_request, kvlift_request_release);

impl Request {
    pub fn wait(self) -> Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { kvlift_request_wait(self.0, KVLIFT_FOREVER) })
    }

    /// Waits. Any failure but a mismatch is an error.
    pub(super) fn mismatches(self) -> Result<Vec<u32>> {
        let mut indices = null();
        let mut count = 0;
        // SAFETY: the handle is live, and its list is copied before it is released.
        unsafe {
            let status = kvlift_request_wait(self.0, KVLIFT_FOREVER);
            if status != KVLIFT_ERR_DIGEST_MISMATCH {
                check(status)?;
                return Ok(Vec::new());
            }
            check(kvlift_request_get_bad_blocks(self.0, &mut indices, &mut count))?;
            ensure!(count > 0, "a request failed with a mismatch, but names no bad block");
            Ok(std::slice::from_raw_parts(indices, count).to_vec())
        }
    }
}
