//! Staging on the GPU, leased by stream from a bounded set.
//!
//! A lane with work in flight belongs to that work's stream, whose order keeps its transfers apart.
//! So a held stream never owns what another one waits for: nobody waits for a lane at all.

use crate::error::Result;
use crate::log::{Level, Log};
use crate::sys::cuda::{Device, DeviceBuffer, Event, OwnedStream};
use parking_lot::Mutex;
use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A GPU that had no room for a lane is left alone for this long.
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Two slots, so that a kernel works in one while the other crosses the link.
pub struct Lane {
    pub slot_bytes: u64,
    buffer: DeviceBuffer,
    pub kernel_stream: OwnedStream,
    pub filled: [Event; 2],
    pub emptied: [Event; 2],
    /// Brings the kernel stream and the caller's together.
    pub meeting: Event,
}

impl Lane {
    fn new(device: &Arc<Device>, slot_bytes: u64) -> Result<Self> {
        let event = || Event::new(device);
        Ok(Self {
            slot_bytes,
            kernel_stream: OwnedStream::new(device)?,
            filled: [event()?, event()?],
            emptied: [event()?, event()?],
            meeting: event()?,
            // Last, so that no failure here leads to a free, which would wait for every stream.
            buffer: DeviceBuffer::new(device, 2 * slot_bytes)?,
        })
    }

    pub fn slot(&self, index: usize) -> u64 {
        self.buffer.address() + index as u64 * self.slot_bytes
    }
}

pub struct Lanes {
    pub slot_bytes: u64,
    device: Arc<Device>,
    seats: Mutex<Vec<Seat>>,
    last_failure: Mutex<Option<Instant>>,
    log: Arc<Log>,
}

#[derive(Clone, Default)]
struct Seat {
    /// Made on first need.
    lane: Option<Arc<Lane>>,
    stream_id: u64,
    in_flight: usize,
    /// A thread is queueing work on it, which another must not interleave with.
    claimed: bool,
}

/// The right to queue one transfer on a lane.
pub struct Claim {
    lane: Arc<Lane>,
    claim: Claimed,
    lane_use: LaneUse,
}

struct Claimed(Arc<Lanes>, usize);

/// Keeps a lane for its stream while a transfer is in flight.
pub struct LaneUse(Arc<Lanes>, usize);

impl Lanes {
    pub fn new(device: Arc<Device>, count: usize, slot_bytes: u64, log: Arc<Log>) -> Self {
        let seats = Mutex::new(vec![Seat::default(); count]);
        Self { slot_bytes, device, seats, last_failure: Mutex::default(), log }
    }

    /// The stream's own lane, else a free one, else a new one, else `None`.
    pub fn claim(self: &Arc<Self>, stream_id: u64) -> Option<Claim> {
        let mut seats = self.seats.lock();
        let usable =
            |seat: &Seat| !seat.claimed && (seat.in_flight == 0 || seat.stream_id == stream_id);
        let usable = seats.iter_mut().enumerate().filter(|(_, seat)| usable(seat));
        let (index, seat) =
            usable.min_by_key(|(_, seat)| (seat.in_flight == 0, seat.lane.is_none()))?;
        (seat.stream_id, seat.in_flight, seat.claimed) = (stream_id, seat.in_flight + 1, true);
        let lane = seat.lane.clone();
        drop(seats);
        let (claim, lane_use) = (Claimed(self.clone(), index), LaneUse(self.clone(), index));
        Some(Claim { lane: lane.or_else(|| self.make(index))?, claim, lane_use })
    }

    fn make(&self, index: usize) -> Option<Arc<Lane>> {
        if self.last_failure.lock().is_some_and(|failure| failure.elapsed() < RETRY_AFTER) {
            return None;
        }
        match Lane::new(&self.device, self.slot_bytes) {
            Ok(lane) => Some(self.seats.lock()[index].lane.insert(Arc::new(lane)).clone()),
            Err(error) => {
                *self.last_failure.lock() = Some(Instant::now());
                self.log.write(
                    Level::Warning,
                    &format!("using the kernel method for lack of staging: {error}"),
                );
                None
            }
        }
    }
}

impl Claim {
    /// Ends the queueing. The stream must wait for all of it before it goes on.
    pub fn into_use(self) -> LaneUse {
        drop(self.claim);
        self.lane_use
    }
}

impl Deref for Claim {
    type Target = Lane;

    fn deref(&self) -> &Lane {
        &self.lane
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        self.0.seats.lock()[self.1].claimed = false;
    }
}

impl Drop for LaneUse {
    fn drop(&mut self) {
        self.0.seats.lock()[self.1].in_flight -= 1;
    }
}
