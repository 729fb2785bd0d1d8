//! Bounds a context's operations in flight, so that a caller who never waits cannot exhaust memory.

use crate::error::{Result, bail};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub const MAX_IN_FLIGHT: usize = 65_536;

#[derive(Default)]
pub struct Admissions(Arc<AtomicUsize>);

/// Counts one operation until it is dropped.
pub struct Admission(Arc<AtomicUsize>);

impl Admissions {
    pub fn admit(&self) -> Result<Admission> {
        let in_flight = self.0.fetch_add(1, Ordering::Relaxed);
        let admission = Admission(self.0.clone());
        if in_flight >= MAX_IN_FLIGHT {
            bail!(Busy, "the context has {MAX_IN_FLIGHT} requests in flight, which is the limit");
        }
        Ok(admission)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
