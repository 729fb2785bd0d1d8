//! Staging in host memory, made on first need and kept. There are three bounded stocks, so that
//! what a held stream owns is never what something else waits for.

use super::TRACKS;
use super::backlog::Backlog;
use crate::error::{Result, bail};
use crate::memory::Session;
use crate::sys::cuda::{Device, OwnedStream, PinnedBuffer};
use crate::sys::mapping::{Mapping, SMALL_PAGE};
use crate::sys::priority::{Priority, PriorityQueue};
use crate::sys::seats::{Claim, Seats};
use crate::sys::shelf::{Lease, Shelf};
use crate::transfer::route::PEER_CHUNK;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

pub struct Staging {
    pub slot_bytes: u64,
    pub(super) backlog: Backlog,
    pinned_bytes: AtomicU64,
    lanes: usize,
    /// A lane is one pinned slot for each track. These belong to streams, and nobody waits for one.
    by_stream: Arc<Seats<u64, PinnedBuffer>>,
    /// These serve calls that block, on a stream of their own that nothing else can hold.
    for_blocking: Arc<Shelf<(PinnedBuffer, OwnedStream)>>,
    /// Single pageable slots, for routes with no GPU. Each is taken for one chunk, once it can run.
    /// Each priority has its own quota, so that none waits for a lower one.
    by_priority: [Arc<Quota>; 3],
    /// Each peer has its own too, so that a stuck one holds up nothing else.
    by_peer: Mutex<HashMap<String, Weak<Quota>>>,
    for_peers: Arc<Stock>,
}

/// Pageable slots of one size, which are never freed before it is.
struct Stock {
    slot_bytes: u64,
    free: Mutex<Vec<Mapping>>,
    made: AtomicU64,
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
            Arc::new(Stock { slot_bytes, free: Mutex::default(), made: AtomicU64::new(0) })
        };
        let local = stock(slot_bytes);
        Self {
            slot_bytes,
            backlog: Backlog::default(),
            pinned_bytes: AtomicU64::new(0),
            lanes,
            by_stream: Seats::new(lanes),
            for_blocking: Shelf::new(lanes),
            by_priority: std::array::from_fn(|_| Quota::new(&local, lanes * TRACKS)),
            by_peer: Mutex::default(),
            for_peers: stock(slot_bytes.min(PEER_CHUNK)),
        }
    }

    pub fn allocated_bytes(&self) -> u64 {
        let pageable = [&self.by_priority[0].stock, &self.for_peers]
            .map(|stock| stock.made.load(Ordering::Relaxed) * stock.slot_bytes);
        self.pinned_bytes.load(Ordering::Relaxed) + pageable[0] + pageable[1]
    }

    /// How much of any slot a chunk for a peer may use.
    pub(super) fn peer_slot_bytes(&self) -> u64 {
        self.for_peers.slot_bytes
    }

    fn pin_lane(&self, device: &Arc<Device>) -> Result<PinnedBuffer> {
        let lane = PinnedBuffer::new(device, TRACKS as u64 * self.slot_bytes, SMALL_PAGE)?;
        self.pinned_bytes.fetch_add(lane.size(), Ordering::Relaxed);
        Ok(lane)
    }

    pub(super) fn claim_lane(
        &self,
        device: &Arc<Device>,
        stream_id: u64,
    ) -> Result<Claim<u64, PinnedBuffer>> {
        let Some(lane) = self.by_stream.claim(stream_id, || self.pin_lane(device))? else {
            bail!(
                Busy,
                "other streams are using all {} staging lanes: try again, or raise staging_lanes",
                self.lanes
            );
        };
        Ok(lane)
    }

    pub(super) fn await_lane(
        &self,
        device: &Arc<Device>,
    ) -> Result<Lease<(PinnedBuffer, OwnedStream)>> {
        self.for_blocking.lease(|| {
            OwnedStream::new(device).and_then(|stream| Ok((self.pin_lane(device)?, stream)))
        })
    }

    pub(super) fn quota(&self, priority: Priority, peer: Option<&Session>) -> Arc<Quota> {
        let Some(peer) = peer else { return self.by_priority[priority as usize].clone() };
        let mut by_peer = self.by_peer.lock();
        by_peer.get(&peer.agent).and_then(Weak::upgrade).unwrap_or_else(|| {
            let quota = Quota::new(&self.for_peers, 2 * TRACKS);
            by_peer.retain(|_, quota| quota.strong_count() > 0);
            by_peer.insert(peer.agent.clone(), Arc::downgrade(&quota));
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
    pub fn address(&mut self) -> Result<u64> {
        let stock = &self.quota.stock;
        let make = || {
            Mapping::new(stock.slot_bytes, SMALL_PAGE, None)
                .inspect(|_| _ = stock.made.fetch_add(1, Ordering::Relaxed))
        };
        let mapping =
            self.mapping.take().or_else(|| stock.free.lock().pop()).map_or_else(make, Ok)?;
        Ok(self.mapping.insert(mapping).address())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.quota.stock.free.lock().extend(self.mapping.take());
        let mut turns = self.quota.turns.lock();
        let Some(waiter) = turns.1.pop() else { return turns.0 += 1 };
        drop(turns);
        waiter(Slot { mapping: None, quota: self.quota.clone() });
    }
}
