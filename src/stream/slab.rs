//! Small pieces of pinned memory, cut from a few large ones. Free lists recycle the pieces.

use crate::error::Result;
use crate::primitives::Mutex;
use crate::sys::cuda::{Device, PinnedBuffer};
use std::sync::Arc;

const SLAB_BYTES: u64 = 2 << 20;
const CACHE_LINE: u64 = 64;

pub struct Slab {
    device: Arc<Device>,
    newest: Mutex<Newest>,
}

struct Newest {
    buffer: Arc<PinnedBuffer>,
    /// How much of it is given out.
    used: u64,
}

/// Zeroed at first, and on cache lines of its own.
pub struct Pinned {
    pub address: u64,
    _buffer: Arc<PinnedBuffer>,
}

impl Slab {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let buffer = Arc::new(PinnedBuffer::new(device, SLAB_BYTES, CACHE_LINE)?);
        Ok(Self { device: device.clone(), newest: Mutex::new(Newest { buffer, used: 0 }) })
    }

    pub fn cut(&self, size: u64) -> Result<Pinned> {
        let size = size.next_multiple_of(CACHE_LINE);
        let Newest { buffer, used } = &mut *self.newest.lock();
        if *used + size > buffer.size() {
            *buffer = Arc::new(PinnedBuffer::new(&self.device, SLAB_BYTES.max(size), CACHE_LINE)?);
            *used = 0;
        }
        *used += size;
        Ok(Pinned { address: buffer.address() + *used - size, _buffer: buffer.clone() })
    }
}
