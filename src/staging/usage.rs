//! How much staging a context has allocated. None is freed before the context, so these are the peaks.

use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Default)]
pub struct Usage {
    host: AtomicU64,
    device: AtomicU64,
}

impl Usage {
    pub fn host_bytes(&self) -> u64 {
        self.host.load(Ordering::Relaxed)
    }

    pub fn device_bytes(&self) -> u64 {
        self.device.load(Ordering::Relaxed)
    }

    pub(super) fn add_host(&self, bytes: u64) {
        self.host.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn add_device(&self, bytes: u64) {
        self.device.fetch_add(bytes, Ordering::Relaxed);
    }
}
