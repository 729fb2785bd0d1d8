//! The slots that peers write into and are served from.
//!
//! A slot is made when none is free. Each peer has a bounded number of chunks under way, so a stuck
//! one holds only its own.

use super::by_size::BySize;
use super::slot_waiter::SlotWaiter;
use super::usage::Usage;
use crate::error::Result;
use crate::log::{Level, Log};
use crate::plan::{LONG_PEER_CHUNK, PEER_CHUNK};
use crate::sync::{FreeList, Lease};
use crate::sys::cuda::{Device, DeviceBuffer, PinnedBuffer};
use crate::sys::mapping::{Mapping, SMALL_PAGE};
use once_cell::sync::OnceCell;
use std::ops::Range;
use std::sync::Arc;

pub struct PeerBuffer {
    pub range: Range<u64>,
    pub on_gpu: bool,
    /// Keeps the range allocated.
    pub memory: Arc<dyn Send + Sync>,
}

pub type PeerSlot = Lease<PeerBuffer>;

pub struct PeerSlots {
    pageable: BySize<Arc<FreeList<PeerBuffer>>>,
    pinned: Arc<FreeList<PeerBuffer>>,
    pinned_in_advance: OnceCell<()>,
    on_gpu: Arc<FreeList<PeerBuffer>>,
    usage: Arc<Usage>,
    log: Arc<Log>,
}

impl PeerSlots {
    pub fn new(usage: Arc<Usage>, log: Arc<Log>) -> Self {
        Self {
            pageable: BySize::new(PEER_CHUNK, || FreeList::new(usize::MAX)),
            pinned: FreeList::new(usize::MAX),
            pinned_in_advance: OnceCell::new(),
            on_gpu: FreeList::new(usize::MAX),
            usage,
            log,
        }
    }

    /// A slot that holds `bytes`, which are at most `PEER_CHUNK`.
    pub fn pageable(&self, bytes: u64) -> Result<PeerSlot> {
        let class = self.pageable.fitting(bytes);
        class.stock.lease(|| {
            let mapping = Mapping::new(class.bytes, SMALL_PAGE, None)?;
            Ok(self.on_host(mapping.address(), class.bytes, mapping))
        })
    }

    /// Makes that many pinned slots, once. CUDA cannot make any while a thread is blocked on a full stream.
    pub fn pin_in_advance(&self, device: &Arc<Device>, count: usize) -> Result<()> {
        self.pinned_in_advance.get_or_try_init(|| {
            let lease = |_| self.pinned.lease(|| self.pin(device, PEER_CHUNK));
            (0..count).map(lease).collect::<Result<Vec<_>>>().map(drop)
        })?;
        Ok(())
    }

    /// Waits for a slot for a device pool: a long one on its GPU, or else a pinned one. `then` is brief.
    pub fn wait_for_cuda_slot(
        self: &Arc<Self>,
        device: Arc<Device>,
        on_gpu: bool,
        then: impl FnOnce(Result<PeerSlot>) + Send + 'static,
    ) -> SlotWaiter<PeerBuffer> {
        let slots = self.clone();
        if on_gpu {
            SlotWaiter::new(self.on_gpu.clone(), move || slots.allocate_on_gpu(&device), then)
        } else {
            SlotWaiter::new(self.pinned.clone(), move || slots.pin(&device, PEER_CHUNK), then)
        }
    }

    fn on_host(&self, address: u64, size: u64, memory: impl Send + Sync + 'static) -> PeerBuffer {
        self.usage.add_host(size);
        PeerBuffer { range: address..address + size, on_gpu: false, memory: Arc::new(memory) }
    }

    fn pin(&self, device: &Arc<Device>, size: u64) -> Result<PeerBuffer> {
        let buffer = PinnedBuffer::new(device, size, SMALL_PAGE)?;
        Ok(self.on_host(buffer.address(), size, buffer))
    }

    /// The slot is pinned instead if the GPU is full.
    fn allocate_on_gpu(&self, device: &Arc<Device>) -> Result<PeerBuffer> {
        match DeviceBuffer::new(device, LONG_PEER_CHUNK) {
            Ok(buffer) => {
                self.usage.add_device(LONG_PEER_CHUNK);
                let range = buffer.address()..buffer.address() + LONG_PEER_CHUNK;
                Ok(PeerBuffer { range, on_gpu: true, memory: Arc::new(buffer) })
            }
            Err(error) => {
                self.log.write(Level::Warning, &format!("using a pinned slot for a peer: {error}"));
                self.pin(device, LONG_PEER_CHUNK)
            }
        }
    }
}
