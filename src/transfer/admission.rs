//! Bounds a context's operations in flight, so that a caller who never waits cannot exhaust memory.

use super::Resources;
use crate::error::{Result, bail};
use std::sync::Arc;
use std::sync::atomic::Ordering;

pub const MAX_IN_FLIGHT: usize = 65_536;

/// One operation's place. It keeps the context's resources, so that no release waits for it.
pub struct Admission(Arc<Resources>);

impl Admission {
    pub fn new(resources: &Arc<Resources>) -> Result<Self> {
        let (admission, ahead) =
            (Self(resources.clone()), resources.in_flight.fetch_add(1, Ordering::Relaxed));
        if ahead >= MAX_IN_FLIGHT {
            bail!(Busy, "the context has {MAX_IN_FLIGHT} requests in flight, which is the limit");
        }
        Ok(admission)
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}
