//! Staging on the GPU, leased by stream. A stream's order keeps its transfers apart in its lane.

use crate::error::{Error, Result};
use crate::log::{Level, Log};
use crate::sys::cuda::{Device, DeviceBuffer, Event, OwnedStream};
use crate::sys::seats::{Claim, Seats};
use parking_lot::Mutex;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// A GPU that had no room for a lane is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// A kernel works in one slot while another crosses the link. The others keep the link busy while
/// that kernel waits for a model's to free some SMs.
pub const SLOTS: usize = 4;

pub struct Lane {
    pub slot_bytes: u64,
    buffer: DeviceBuffer,
    pub kernel_stream: OwnedStream,
    pub filled: [Event; SLOTS],
    pub emptied: [Event; SLOTS],
    /// Brings the kernel stream and the caller's together.
    pub meeting: Event,
}

impl Lane {
    fn new(device: &Arc<Device>, slot_bytes: u64) -> Result<Self> {
        let event = || Event::new(device);
        let events = || Ok::<_, Error>([event()?, event()?, event()?, event()?]);
        Ok(Self {
            slot_bytes,
            kernel_stream: OwnedStream::new(device)?,
            filled: events()?,
            emptied: events()?,
            meeting: event()?,
            // Last, so that no failure here leads to a free, which would wait for every stream.
            buffer: DeviceBuffer::new(device, SLOTS as u64 * slot_bytes)?,
        })
    }

    pub fn slot(&self, index: usize) -> u64 {
        self.buffer.address() + index as u64 * self.slot_bytes
    }
}

pub struct Lanes {
    pub slot_bytes: u64,
    pub allocated_bytes: AtomicU64,
    device: Arc<Device>,
    by_stream: Arc<Seats<u64, Lane>>,
    last_failure: Mutex<Option<(Instant, Error)>>,
    log: Arc<Log>,
}

impl Lanes {
    pub fn new(device: Arc<Device>, count: usize, slot_bytes: u64, log: Arc<Log>) -> Self {
        let (allocated_bytes, last_failure) = Default::default();
        Self {
            slot_bytes,
            allocated_bytes,
            device,
            by_stream: Seats::new(count),
            last_failure,
            log,
        }
    }

    /// `None` if other streams have them all, or the GPU has no room.
    pub fn claim(&self, stream_id: u64) -> Option<Claim<u64, Lane>> {
        self.by_stream.claim(stream_id, || self.make()).ok().flatten()
    }

    fn make(&self) -> Result<Lane> {
        if let Some((_, error)) =
            self.last_failure.lock().clone().filter(|(when, _)| when.elapsed() < RETRY_AFTER)
        {
            return Err(error);
        }
        let lane = Lane::new(&self.device, self.slot_bytes).inspect_err(|error| {
            *self.last_failure.lock() = Some((Instant::now(), error.clone()));
            self.log.write(
                Level::Warning,
                &format!("using the kernel method for lack of staging: {error}"),
            );
        })?;
        self.allocated_bytes.fetch_add(SLOTS as u64 * self.slot_bytes, Ordering::Relaxed);
        Ok(lane)
    }
}
