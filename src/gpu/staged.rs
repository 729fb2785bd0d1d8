//! Crosses the link with the copy engine, and scatters or gathers with a kernel on the GPU's side.
//!
//! A kernel that waits on PCIe holds its SMs all the while. Here SMs are used only at the speed of
//! GPU memory: microseconds for each slot.

use super::copy_engine;
use super::job::GpuJob;
use super::launch::{Kernels, Spread};
use crate::error::Result;
use crate::plan::{End, GpuDirection, Limits, Source, Strided, ThroughBuffer};
use crate::request::Holds;
use crate::staging::{DEVICE_LANE_SLOTS, DeviceLane};
use crate::stream::Queue;
use crate::sys::cuda::Stream;

/// # Safety
/// As `Gpu::enqueue`. The lane is claimed for this stream, and kept until the work has run.
pub unsafe fn enqueue(
    queue: &Queue,
    kernels: &Kernels,
    lane: &DeviceLane,
    job: &GpuJob,
    holds: &mut Holds,
) -> Result<()> {
    let current = &queue.current;
    // A job of one slot has nothing to overlap, and is quicker on one stream.
    let overlapped = job.plan.bytes() > lane.slot_bytes;
    let kernel_stream = if overlapped { lane.kernel_stream.get() } else { queue.stream };
    let follow = |leader: Stream, follower: Stream| {
        if overlapped {
            current.record(leader, &lane.join_event)?;
            current.wait_event(follower, &lane.join_event)?;
        }
        Ok(())
    };
    let upload = job.copy.direction == GpuDirection::HostToDevice;
    let host_end = if upload { End::Src } else { End::Dst };
    // One stream fills the slots, and the other empties them.
    let producer = if upload { queue.stream } else { kernel_stream };
    let consumer = if upload { kernel_stream } else { queue.stream };
    let link_seams: [&[u64]; 2] = if upload { [job.seams[0], &[]] } else { [&[], job.seams[1]] };

    // SAFETY: one end of each half is the plan's, which the caller vouches for. The other is a slot,
    // which holds a whole tile and which the events below keep to one half at a time.
    let mut copy_half = |part: Strided, stream: Stream, crosses_link: bool| unsafe {
        if crosses_link {
            copy_engine::enqueue(current, stream, &[part], link_seams)
        } else {
            kernels.enqueue(current, stream, &part, Source::Memory, Spread::Wide, Some(holds))
        }
    };

    follow(queue.stream, kernel_stream)?;
    // Neighbours on the host then cross as one copy, and each copy costs the caller 0.6 us.
    let mut copies = job.plan.copies.clone();
    copies.iter_mut().for_each(|copy| copy.sort_blocks(host_end));
    let tiles = copies.iter().flat_map(|copy| copy.tiles(Limits::bytes(lane.slot_bytes)));
    let queued = tiles.enumerate().try_for_each(|(index, tile)| {
        let slot = index % DEVICE_LANE_SLOTS;
        let ThroughBuffer { inward, outward } = tile.through(lane.slot(slot), host_end);
        if overlapped && index >= DEVICE_LANE_SLOTS {
            current.wait_event(producer, &lane.emptied[slot])?;
        }
        copy_half(inward, producer, upload)?;
        if overlapped {
            current.record(producer, &lane.filled[slot])?;
            current.wait_event(consumer, &lane.filled[slot])?;
        }
        copy_half(outward, consumer, !upload)?;
        if overlapped { current.record(consumer, &lane.emptied[slot]) } else { Ok(()) }
    });
    // After a failure too: whoever waits for the caller's stream must have waited for ours.
    let joined = follow(kernel_stream, queue.stream);
    if joined.is_err() {
        let _ = current.synchronize(kernel_stream);
    }
    queued.and(joined)
}
