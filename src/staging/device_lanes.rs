//! Staging on the GPU, for the staged method. A stream's order keeps its transfers apart in its lane.

use super::usage::Usage;
use crate::error::{Error, Result};
use crate::log::{Level, Log};
use crate::sync::{Claim, KeyedFreeList};
use crate::sys::cuda::{Device, DeviceBuffer, Event, OwnedStream};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A GPU that had no room for a lane is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A kernel works in one slot while another crosses the link. The others keep the link busy while
/// that kernel waits for a model's to free some SMs.
pub const DEVICE_LANE_SLOTS: usize = 4;

pub struct DeviceLane {
    pub slot_bytes: u64,
    buffer: DeviceBuffer,
    pub kernel_stream: OwnedStream,
    pub filled: [Event; DEVICE_LANE_SLOTS],
    pub emptied: [Event; DEVICE_LANE_SLOTS],
    /// Makes the kernel stream wait for the caller's, and the other way about.
    pub join_event: Event,
}

impl DeviceLane {
    fn new(device: &Arc<Device>, slot_bytes: u64) -> Result<Self> {
        let event = || Event::new(device);
        let events = || Ok::<_, Error>([event()?, event()?, event()?, event()?]);
        Ok(Self {
            slot_bytes,
            kernel_stream: OwnedStream::new(device)?,
            filled: events()?,
            emptied: events()?,
            join_event: event()?,
            // Last, so that no failure here leads to a free, which would wait for every stream.
            buffer: DeviceBuffer::new(device, DEVICE_LANE_SLOTS as u64 * slot_bytes)?,
        })
    }

    pub fn slot(&self, index: usize) -> u64 {
        self.buffer.address() + index as u64 * self.slot_bytes
    }
}

pub struct DeviceLanes {
    pub slot_bytes: u64,
    by_stream: Arc<KeyedFreeList<u64, DeviceLane>>,
    last_refusal: Mutex<Option<Refusal>>,
    usage: Arc<Usage>,
    log: Arc<Log>,
}

struct Refusal {
    time: Instant,
    error: Error,
}

impl DeviceLanes {
    pub fn new(limit: usize, slot_bytes: u64, usage: Arc<Usage>, log: Arc<Log>) -> Self {
        let by_stream = KeyedFreeList::new(limit);
        Self { slot_bytes, by_stream, last_refusal: Mutex::default(), usage, log }
    }

    /// `None` if other streams have them all, or the GPU has no room.
    pub fn claim(&self, device: &Arc<Device>, stream_id: u64) -> Option<Claim<u64, DeviceLane>> {
        self.by_stream.claim(stream_id, || self.make(device)).ok().flatten()
    }

    fn make(&self, device: &Arc<Device>) -> Result<DeviceLane> {
        if let Some(refusal) = &*self.last_refusal.lock()
            && refusal.time.elapsed() < RETRY_AFTER
        {
            return Err(refusal.error.clone());
        }
        let made = DeviceLane::new(device, self.slot_bytes);
        match &made {
            Ok(_) => self.usage.add_device(DEVICE_LANE_SLOTS as u64 * self.slot_bytes),
            Err(error) => {
                *self.last_refusal.lock() =
                    Some(Refusal { time: Instant::now(), error: error.clone() });
                let warning = format!("using the kernel method for lack of staging: {error}");
                self.log.write(Level::Warning, &warning);
            }
        }
        made
    }
}
