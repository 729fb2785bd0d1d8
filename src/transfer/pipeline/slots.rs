//! Staging in host memory, made on first need and kept. There are three bounded stocks, so that
//! what a held stream owns is never what something else waits for. Each comes in a few sizes of slot,
//! so that the memory follows the bytes in flight.

use super::TRACKS;
use super::backlog::Backlog;
use crate::error::{Result, bail};
use crate::memory::Session;
use crate::primitives::Mutex;
use crate::sys::by_size::BySize;
use crate::sys::cuda::{Device, OwnedStream, PinnedBuffer};
use crate::sys::mapping::{Mapping, SMALL_PAGE};
use crate::sys::priority::{Priority, PriorityQueue};
use crate::sys::seats::{Claim, Seats};
use crate::sys::shelf::{Lease, Shelf};
use crate::transfer::route::PEER_CHUNK;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

pub struct Staging {
    /// Of the largest slots.
    pub slot_bytes: u64,
    pub(super) backlog: Backlog,
    pinned_bytes: AtomicU64,
    lanes: usize,
    /// A lane is one pinned slot for each track. These belong to streams, and nobody waits for one.
    by_stream: BySize<Arc<Seats<u64, PinnedBuffer>>>,
    /// These serve calls that block, on a stream of their own that nothing else can hold.
    for_blocking: BySize<Arc<Shelf<(PinnedBuffer, OwnedStream)>>>,
    /// Single pageable slots, for routes with no GPU. Each is taken for one chunk, once it can run.
    /// Each priority has its own quota, so that none waits for a lower one.
    by_priority: [Arc<Quota>; 3],
    /// Each peer has its own three, so that a stuck one holds up nothing else.
    by_peer: Mutex<HashMap<(String, Priority), Weak<Quota>>>,
    for_peers: Arc<Stock>,
}

/// Pageable slots, which are never freed before it is.
struct Stock {
    free: BySize<Mutex<Vec<Mapping>>>,
    made_bytes: AtomicU64,
}

pub struct Quota {
    stock: Arc<Stock>,
    /// How many more slots may be taken, and who waits for one.
    turns: Mutex<(usize, PriorityQueue<Waiter>)>,
}

type Waiter = Box<dyn FnOnce(Slot) + Send>;

/// The right to one pageable slot, which is found or made when first asked for.
pub struct Slot {
    mapping: Option<Mapping>,
    quota: Arc<Quota>,
}

impl Staging {
    pub fn new(lanes: usize, slot_bytes: u64) -> Self {
        let stock = |slot_bytes| {
            let free = BySize::new(slot_bytes, Mutex::default);
            Arc::new(Stock { free, made_bytes: AtomicU64::new(0) })
        };
        let local = stock(slot_bytes);
        Self {
            slot_bytes,
            backlog: Backlog::default(),
            pinned_bytes: AtomicU64::new(0),
            lanes,
            by_stream: BySize::new(slot_bytes, || Seats::new(lanes)),
            for_blocking: BySize::new(slot_bytes, || Shelf::new(lanes)),
            by_priority: std::array::from_fn(|_| Quota::new(&local, lanes * TRACKS)),
            by_peer: Mutex::default(),
            for_peers: stock(slot_bytes.min(PEER_CHUNK)),
        }
    }

    pub fn allocated_bytes(&self) -> u64 {
        let pageable = [&self.by_priority[0].stock, &self.for_peers]
            .map(|stock| stock.made_bytes.load(Ordering::Relaxed));
        self.pinned_bytes.load(Ordering::Relaxed) + pageable[0] + pageable[1]
    }

    fn pin_lane(&self, device: &Arc<Device>, slot_bytes: u64) -> Result<PinnedBuffer> {
        let lane = PinnedBuffer::new(device, TRACKS as u64 * slot_bytes, SMALL_PAGE)?;
        self.pinned_bytes.fetch_add(lane.size(), Ordering::Relaxed);
        Ok(lane)
    }

    /// A lane whose slots hold `slot_bytes` or more.
    pub fn claim_lane(
        &self,
        device: &Arc<Device>,
        stream_id: u64,
        slot_bytes: u64,
    ) -> Result<Claim<u64, PinnedBuffer>> {
        let class = self.by_stream.fitting(slot_bytes);
        let Some(lane) = class.stock.claim(stream_id, || self.pin_lane(device, class.bytes))?
        else {
            bail!(
                Busy,
                "other streams are using all {} staging lanes: try again, or raise staging_lanes",
                self.lanes
            );
        };
        Ok(lane)
    }

    pub fn await_lane(
        &self,
        device: &Arc<Device>,
        slot_bytes: u64,
    ) -> Result<Lease<(PinnedBuffer, OwnedStream)>> {
        let class = self.for_blocking.fitting(slot_bytes);
        class.stock.lease(|| {
            let stream = OwnedStream::new(device)?;
            Ok((self.pin_lane(device, class.bytes)?, stream))
        })
    }

    pub fn quota(&self, priority: Priority, peer: Option<&Session>) -> Arc<Quota> {
        let Some(peer) = peer else { return self.by_priority[priority as usize].clone() };
        let key = (peer.agent.clone(), priority);
        let mut by_peer = self.by_peer.lock();
        by_peer.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let quota = Quota::new(&self.for_peers, 2 * TRACKS);
            by_peer.retain(|_, quota| quota.strong_count() > 0);
            by_peer.insert(key, Arc::downgrade(&quota));
            quota
        })
    }
}

impl Quota {
    fn new(stock: &Arc<Stock>, slots: usize) -> Arc<Self> {
        Arc::new(Self {
            stock: stock.clone(),
            turns: Mutex::new((slots, PriorityQueue::default())),
        })
    }

    /// Gives `then` a slot: now if there is one, else from the thread that returns one.
    pub fn with_slot(
        self: &Arc<Self>,
        priority: Priority,
        then: impl FnOnce(Slot) + Send + 'static,
    ) {
        let mut turns = self.turns.lock();
        if turns.0 == 0 {
            return turns.1.push(priority, Box::new(then));
        }
        turns.0 -= 1;
        drop(turns);
        then(Slot { mapping: None, quota: self.clone() });
    }
}

impl Slot {
    /// Its addresses. The first call decides its size, which is `bytes` or more.
    pub fn memory(&mut self, bytes: u64) -> Result<Range<u64>> {
        let stock = &self.quota.stock;
        let class = stock.free.fitting(bytes);
        let make = || {
            Mapping::new(class.bytes, SMALL_PAGE, None)
                .inspect(|_| _ = stock.made_bytes.fetch_add(class.bytes, Ordering::Relaxed))
        };
        let found = self.mapping.take().or_else(|| class.stock.lock().pop());
        let mapping = self.mapping.insert(found.map_or_else(make, Ok)?);
        Ok(mapping.address()..mapping.address() + mapping.size())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(mapping) = self.mapping.take() {
            self.quota.stock.free.fitting(mapping.size()).stock.lock().push(mapping);
        }
        let mut turns = self.quota.turns.lock();
        let Some(waiter) = turns.1.pop() else { return turns.0 += 1 };
        drop(turns);
        waiter(Slot { mapping: None, quota: self.quota.clone() });
    }
}
