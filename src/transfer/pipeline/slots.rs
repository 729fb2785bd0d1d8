//! Staging in host memory, made on first need and kept. There are three bounded stocks, so that
//! what a held stream owns is never what something else waits for.

use super::TRACKS;
use crate::error::{Result, bail};
use crate::sys::cuda::{Device, OwnedStream, PinnedBuffer};
use crate::sys::mapping::Mapping;
use crate::sys::priority::Priority;
use crate::sys::seats::{Claim, Seats};
use crate::sys::shelf::{Lease, Shelf};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const PAGE: u64 = 4096;

pub struct Staging {
    pub slot_bytes: u64,
    pub allocated_bytes: AtomicU64,
    lanes: usize,
    /// A lane is one pinned slot for each track. These belong to streams, and nobody waits for one.
    by_stream: Arc<Seats<u64, PinnedBuffer>>,
    /// These serve calls that block, on a stream of their own that nothing else can hold.
    for_blocking: Arc<Shelf<(PinnedBuffer, OwnedStream)>>,
    /// Single pageable slots, for routes with no GPU. Each is taken for one chunk, once it can run.
    /// Each priority has its own, so that none waits for a lower one.
    pageable: [Mutex<Pageable>; 3],
}

struct Pageable {
    free: Vec<Mapping>,
    unmade: usize,
    waiters: VecDeque<Box<dyn FnOnce(Slot) + Send>>,
}

/// The right to one pageable slot, which is made when first asked for.
pub struct Slot {
    mapping: Option<Mapping>,
    staging: Arc<Staging>,
    priority: Priority,
}

impl Staging {
    pub fn new(lanes: usize, slot_bytes: u64) -> Self {
        Self {
            slot_bytes,
            allocated_bytes: AtomicU64::new(0),
            lanes,
            by_stream: Seats::new(lanes),
            for_blocking: Shelf::new(lanes),
            pageable: std::array::from_fn(|_| {
                Mutex::new(Pageable {
                    free: Vec::new(),
                    unmade: lanes * TRACKS,
                    waiters: VecDeque::new(),
                })
            }),
        }
    }

    fn pin_lane(&self, device: &Arc<Device>) -> Result<PinnedBuffer> {
        let lane = PinnedBuffer::new(device, TRACKS as u64 * self.slot_bytes, PAGE)?;
        self.allocated_bytes.fetch_add(lane.size(), Ordering::Relaxed);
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

    /// Gives `then` a slot: now if there is one, else from the thread that returns one.
    pub(super) fn with_slot(
        self: &Arc<Self>,
        priority: Priority,
        then: impl FnOnce(Slot) + Send + 'static,
    ) {
        let mut pageable = self.pageable[priority as usize].lock();
        let mapping = pageable.free.pop();
        if mapping.is_none() && pageable.unmade == 0 {
            return pageable.waiters.push_back(Box::new(then));
        }
        pageable.unmade -= usize::from(mapping.is_none());
        drop(pageable);
        then(Slot { mapping, staging: self.clone(), priority });
    }
}

impl Slot {
    pub fn address(&mut self) -> Result<u64> {
        if let Some(mapping) = &self.mapping {
            return Ok(mapping.address());
        }
        let mapping = self.mapping.insert(Mapping::new(self.staging.slot_bytes, PAGE, None)?);
        self.staging.allocated_bytes.fetch_add(mapping.size(), Ordering::Relaxed);
        Ok(mapping.address())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut pageable = self.staging.pageable[self.priority as usize].lock();
        match (pageable.waiters.pop_front(), self.mapping.take()) {
            (Some(waiter), mapping) => {
                drop(pageable);
                waiter(Slot { mapping, staging: self.staging.clone(), priority: self.priority });
            }
            (None, Some(mapping)) => pageable.free.push(mapping),
            (None, None) => pageable.unmade += 1,
        }
    }
}
