//! Pinned staging, for pipelines that the GPU takes part in. A lane has one slot for each track.

use super::by_size::BySize;
use super::usage::Usage;
use crate::error::{Result, bail};
use crate::plan::TRACKS;
use crate::sync::{Claim, FreeList, KeyedFreeList, Lease};
use crate::sys::cuda::{Device, OwnedStream, PinnedBuffer};
use crate::sys::mapping::SMALL_PAGE;
use std::sync::Arc;

pub struct PinnedLanes {
    limit: usize,
    /// A lane belongs to a stream while that has work in it, and nobody waits for one.
    by_stream: BySize<Arc<KeyedFreeList<u64, PinnedBuffer>>>,
    for_blocking: BySize<Arc<FreeList<BlockingLane>>>,
    usage: Arc<Usage>,
}

/// For a call that blocks. Nothing else can hold its stream, so it is safe to wait for one of these.
pub struct BlockingLane {
    pub buffer: PinnedBuffer,
    pub stream: OwnedStream,
}

impl PinnedLanes {
    pub fn new(limit: usize, slot_bytes: u64, usage: Arc<Usage>) -> Self {
        Self {
            limit,
            by_stream: BySize::new(slot_bytes, || KeyedFreeList::new(limit)),
            for_blocking: BySize::new(slot_bytes, || FreeList::new(limit)),
            usage,
        }
    }

    /// A lane for work on that stream, whose slots hold `slot_bytes` or more.
    pub fn claim(
        &self,
        device: &Arc<Device>,
        stream_id: u64,
        slot_bytes: u64,
    ) -> Result<Claim<u64, PinnedBuffer>> {
        let class = self.by_stream.fitting(slot_bytes);
        match class.stock.claim(stream_id, || self.pin(device, class.bytes))? {
            Some(lane) => Ok(lane),
            None => bail!(
                Busy,
                "other streams are using all {} staging lanes: try again, or raise staging_lanes",
                self.limit
            ),
        }
    }

    /// Waits for a lane if all are in use.
    pub fn lease_blocking(
        &self,
        device: &Arc<Device>,
        slot_bytes: u64,
    ) -> Result<Lease<BlockingLane>> {
        let class = self.for_blocking.fitting(slot_bytes);
        class.stock.lease(|| {
            let stream = OwnedStream::new(device)?;
            Ok(BlockingLane { buffer: self.pin(device, class.bytes)?, stream })
        })
    }

    fn pin(&self, device: &Arc<Device>, slot_bytes: u64) -> Result<PinnedBuffer> {
        let lane = PinnedBuffer::new(device, TRACKS as u64 * slot_bytes, SMALL_PAGE)?;
        self.usage.add_host(lane.size());
        Ok(lane)
    }
}
