//! Moves bytes between the GPU and code on the host, through two slots of pinned memory.
//!
//! The GPU fills or drains one slot while the host works on the other. The calling thread drives
//! this and returns when it is over, so it may wait for a buffer: none is ever kept by a held stream.

use super::gpu::{Gpu, GpuJob};
use super::host::HostJob;
use super::plan::{End, Limits, Plan, Strided};
use super::preferences::GpuMethod;
use super::request::{Holds, Request};
use super::route::{Link, Method};
use crate::error::Result;
use crate::sys::cuda::PinnedBuffer;
use crate::sys::shelf::Lease;
use crate::sys::workers::Workers;
use std::sync::Arc;

pub struct Bounce<'a> {
    pub gpu: &'a Arc<Gpu>,
    pub workers: &'a Workers,
    pub buffer: Lease<PinnedBuffer>,
    pub method: GpuMethod,
    /// Those of the device pool.
    pub seams: &'a [u64],
}

/// The GPU's leg of one tile. However this is dropped, the GPU is done with the slot by then.
struct Leg(Arc<Request>);

impl Drop for Leg {
    fn drop(&mut self) {
        let _ = self.0.join();
    }
}

impl Bounce<'_> {
    pub fn limits(&self) -> Limits {
        Limits::bytes(self.buffer.size() / 2)
    }

    fn slot(&self, tile: usize) -> u64 {
        self.buffer.address() + tile as u64 % 2 * self.limits().bytes
    }

    /// Runs a plan between device memory and any host memory.
    ///
    /// # Safety
    /// The plan's ranges are valid for this call, and nothing else uses its destinations.
    pub unsafe fn transfer(&self, plan: &Plan, link: Link) -> Result<()> {
        let tiles = plan.copies.iter().flat_map(|copy| copy.tiles(self.limits()));
        // SAFETY: one end is the caller's host memory, and the other a slot that the GPU has left.
        let on_host = |leg: Strided| unsafe { HostJob::new(Plan::single(leg)) }.run(self.workers);
        if link == Link::DeviceToHost {
            // SAFETY: `through` packs a tile, which fits a slot; the caller vouches for its source.
            return unsafe {
                self.download(tiles, |tile, slot| tile.through(slot, End::Dst), on_host)
            };
        }
        let mut legs: [Option<Leg>; 2] = [None, None];
        for (index, tile) in tiles.enumerate() {
            legs[index % 2].take().map_or(Ok(()), |leg| leg.0.join())?;
            let (inward, outward) = tile.through(self.slot(index), End::Src);
            on_host(inward)?;
            // SAFETY: the source is a slot, and the caller vouches for the destination.
            legs[index % 2] = Some(unsafe { self.start(outward, link) }?);
        }
        legs.iter().flatten().try_for_each(|leg| leg.0.join())
    }

    /// For each item, `stage` gives the copy that fetches it to a slot, and something to `consume`
    /// once it has arrived. Items are consumed in order.
    ///
    /// # Safety
    /// Each copy reads device memory that is valid for this call, and writes only within
    /// `limits().bytes` from the address given to `stage`.
    pub unsafe fn download<I, T>(
        &self,
        items: impl Iterator<Item = I>,
        stage: impl Fn(I, u64) -> (Strided, T),
        mut consume: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let mut finish = |fetched: Option<(Leg, T)>| {
            fetched.map_or(Ok(()), |(leg, arrival)| leg.0.join().and_then(|()| consume(arrival)))
        };
        let mut previous = None;
        for (index, item) in items.enumerate() {
            let (fetch, arrival) = stage(item, self.slot(index));
            // SAFETY: the caller vouches for the copy, and this slot's last tile has been consumed.
            let leg = unsafe { self.start(fetch, Link::DeviceToHost) }?;
            finish(previous.replace((leg, arrival)))?;
        }
        finish(previous)
    }

    /// # Safety
    /// The copy is between a slot and device memory that outlives the leg.
    unsafe fn start(&self, copy: Strided, link: Link) -> Result<Leg> {
        let plan = Plan::single(copy);
        let method = Method::choose(&plan, link, self.method, self.gpu.abilities(None));
        let job = GpuJob { plan: &plan, link, method, seams: [self.seams; 2] };
        // SAFETY: a `Leg` never outlives the call that made it, and waits for the GPU when dropped.
        unsafe { self.gpu.submit(job, None, Holds::new()) }.map(Leg)
    }
}
