//! Crosses the link with the copy engine, and scatters or gathers with a kernel on the GPU's side.
//!
//! A kernel that waits on PCIe holds its SMs all the while. Here SMs are used only at the speed of
//! GPU memory: microseconds for each slot.

use super::copy_engine::EngineCopies;
use super::job::GpuJob;
use super::kernels::Kernels;
use super::packed_launch::PackedLaunch;
use super::series::{Series, Target};
use super::spread::Spread;
use crate::error::Result;
use crate::plan::{Blocks, End, Limits, Method, Mirror, Source, Stage, Strided, ThroughBuffer};
use crate::request::Holds;
use crate::staging::{DEVICE_LANE_SLOTS, DeviceLane};
use crate::stream::Queue;
use crate::sync::Claim;
use crate::sys::cuda::Stream;

/// Tiles that share a slot start at multiples of this.
const TILE_ALIGNMENT: u64 = 256;

/// A waiter sleeps for less time than the link takes over one of this many parts of the work.
const NEAR_END_PARTS: u64 = 32;

/// A lane, while one stream's copies in one direction go through it. It must be ended.
pub struct LaneTurn<'a> {
    queue: &'a Queue<'a>,
    lane: Claim<u64, DeviceLane>,
    host_end: End,
    /// The kernels run on the lane's stream. Work that fits one slot is quicker on one stream.
    overlapped: bool,
    /// The slots that have been queued.
    queued: usize,
    /// About how many more bytes are queued before the work is near its end, unless that point has been marked.
    until_near_end: Option<u64>,
}

/// Fills a lane's slots in turn with the tiles of some jobs, and queues each as it gets full.
pub struct Slots<'a, 'q> {
    turn: &'a mut LaneTurn<'q>,
    kernels: &'a Kernels,
    holds: &'a mut Holds,
    /// Of the slot that is being filled: its bytes in use, its copies, and the host's seams for each
    /// of those that cross the link.
    used: u64,
    stage: Stage,
    seams: Vec<&'a [u64]>,
    /// Those that pack into that slot, or unpack from it.
    launches: Vec<PackedLaunch>,
}

impl<'q> LaneTurn<'q> {
    /// For about that many bytes in all. The lane is claimed for this stream.
    pub fn begin(
        queue: &'q Queue,
        lane: Claim<u64, DeviceLane>,
        host_end: End,
        bytes: u64,
    ) -> Result<Self> {
        let overlapped = bytes > lane.slot_bytes;
        let last_bytes = lane.slot_bytes + bytes / NEAR_END_PARTS;
        let until_near_end = bytes.checked_sub(last_bytes);
        let turn = Self { queue, lane, host_end, overlapped, queued: 0, until_near_end };
        turn.follow(queue.stream, turn.kernel_stream())?;
        Ok(turn)
    }

    /// Queues the copies across the link that `add` puts into the slots.
    ///
    /// # Safety
    /// As `Gpu::enqueue`, for those copies and the earlier ones together. The lane is kept until the work has run.
    pub unsafe fn enqueue<'a>(
        &'a mut self,
        kernels: &'a Kernels,
        holds: &'a mut Holds,
        add: impl FnOnce(&mut Slots<'a, 'q>) -> Result<()>,
    ) -> Result<()> {
        let mut slots = Slots {
            turn: self,
            kernels,
            holds,
            used: 0,
            stage: Stage::default(),
            seams: Vec::new(),
            launches: Vec::new(),
        };
        // SAFETY: the caller's contract is this call's.
        add(&mut slots).and_then(|()| unsafe { slots.send() })
    }

    /// Has that stream wait for the kernels that have been queued on the lane's.
    pub fn lead(&self, follower: Stream) -> Result<()> {
        self.follow(self.kernel_stream(), follower)
    }

    /// After a failure too: whoever waits for the caller's stream must have waited for ours.
    pub fn end(self) -> Result<()> {
        let joined = self.lead(self.queue.stream);
        joined.inspect_err(|_| _ = self.queue.current.synchronize(self.kernel_stream()))
    }

    fn kernel_stream(&self) -> Stream {
        if self.overlapped { self.lane.kernel_stream.get() } else { self.queue.stream }
    }

    fn follow(&self, leader: Stream, follower: Stream) -> Result<()> {
        if self.overlapped {
            self.queue.current.record(leader, &self.lane.join_event)?;
            self.queue.current.wait_event(follower, &self.lane.join_event)?;
        }
        Ok(())
    }

    fn count_slot(&mut self, bytes: u64) {
        self.queued += 1;
        let Some(left) = self.until_near_end else { return };
        self.until_near_end = left.checked_sub(bytes);
        if self.until_near_end.is_none() {
            self.queue.mark_near_end();
        }
    }
}

impl<'a> Slots<'a, '_> {
    /// # Safety
    /// As `LaneTurn::enqueue`.
    pub unsafe fn add(&mut self, job: &GpuJob<'a>) -> Result<()> {
        let seams = job.seams[self.turn.host_end as usize];
        let mirror = (job.ends.filter(|_| job.copy.method == Method::Mirrored)).and_then(|ends| {
            Mirror::of(ends.map(Blocks::placed), self.turn.host_end, self.turn.lane.slot_bytes)
        });
        if let Some(mirror) = mirror {
            for tile in mirror.tiles() {
                // SAFETY: the caller's contract is this call's.
                let buffer = unsafe { self.reserve(tile.bytes()) }?;
                tile.add_to(&mut self.stage, buffer);
                self.seams.resize(self.stage.link.len(), seams);
            }
            return Ok(());
        }
        for copy in &job.plan.copies {
            // Neighbours on the host then cross as one copy, and each copy costs the caller 0.6 us.
            let mut copy = copy.clone();
            copy.sort_blocks(self.turn.host_end);
            for tile in copy.tiles(Limits::bytes(self.turn.lane.slot_bytes)) {
                // SAFETY: the caller's contract is this call's.
                let buffer = unsafe { self.reserve(tile.bytes()) }?;
                let ThroughBuffer { link, scatter } = tile.through(buffer, self.turn.host_end);
                self.add_link(link, seams);
                self.stage.device.push(scatter);
            }
        }
        Ok(())
    }

    pub fn slot_bytes(&self) -> u64 {
        self.turn.lane.slot_bytes
    }

    /// Between the host, which has those seams, and what was reserved last.
    pub fn add_link(&mut self, link: Strided, seams: &'a [u64]) {
        self.stage.link.push(link);
        self.seams.push(seams);
    }

    /// Between a device pool and what was reserved last.
    pub fn add_launch(&mut self, launch: PackedLaunch) {
        self.launches.push(launch);
    }

    /// The address of that many bytes of a slot, at most all of one.
    ///
    /// # Safety
    /// As `LaneTurn::enqueue`.
    pub unsafe fn reserve(&mut self, bytes: u64) -> Result<u64> {
        if self.used + bytes > self.slot_bytes() {
            // SAFETY: the caller's contract is this call's.
            unsafe { self.send() }?;
        }
        let address = self.turn.lane.slot(self.turn.queued % DEVICE_LANE_SLOTS) + self.used;
        self.used = (self.used + bytes).next_multiple_of(TILE_ALIGNMENT);
        Ok(address)
    }

    /// Queues the slot that is being filled. One stream writes it, and the other reads it.
    ///
    /// # Safety
    /// As `LaneTurn::enqueue`.
    unsafe fn send(&mut self) -> Result<()> {
        let LaneTurn { queue, host_end, overlapped, queued, .. } = *self.turn;
        let current = &queue.current;
        let slot = queued % DEVICE_LANE_SLOTS;
        let [writer, reader] = host_end.arrange(queue.stream, self.turn.kernel_stream());
        if overlapped && queued >= DEVICE_LANE_SLOTS {
            current.wait_event(writer, &self.turn.lane.emptied[slot])?;
        }
        // SAFETY: one end of each half is a plan's, which the caller vouches for. The other is the
        // slot, which holds its tiles and which the events keep to one half at a time.
        unsafe {
            self.send_half(writer, host_end == End::Src)?;
            if overlapped {
                current.record(writer, &self.turn.lane.filled[slot])?;
                current.wait_event(reader, &self.turn.lane.filled[slot])?;
            }
            self.send_half(reader, host_end == End::Dst)?;
        }
        if overlapped {
            current.record(reader, &self.turn.lane.emptied[slot])?;
        }
        self.turn.count_slot(std::mem::take(&mut self.used));
        Ok(())
    }

    /// # Safety
    /// As `LaneTurn::enqueue`, and nothing else uses the slot while the stream runs this.
    unsafe fn send_half(&mut self, stream: Stream, crosses_link: bool) -> Result<()> {
        let current = &self.turn.queue.current;
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            if crosses_link {
                let mut engine = EngineCopies::new(current, stream);
                if self.turn.overlapped && self.turn.queued == 0 {
                    engine.start_with_few_runs();
                }
                for (copy, seams) in self.stage.link.drain(..).zip(self.seams.drain(..)) {
                    engine.add(&copy, self.turn.host_end.arrange(seams, &[]))?;
                }
                return engine.send();
            }
            for launch in self.launches.drain(..) {
                launch.enqueue(
                    self.kernels,
                    (current, stream),
                    self.turn.host_end == End::Dst,
                    false,
                )?;
            }
            let target = Target { kernels: self.kernels, current, stream };
            let mut series = Series::new(target, Spread::Wide, Some(self.holds));
            self.stage.device.drain(..).try_for_each(|copy| series.add(&copy, Source::Memory))?;
            series.launch()
        }
    }
}
