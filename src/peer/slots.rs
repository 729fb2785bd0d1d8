//! The copies between pools and the slots that peers write into and are served from.

use super::engine::Site;
use crate::error::{Result, catch_panic};
use crate::gpu::{Gpu, GpuJob};
use crate::host::HostJob;
use crate::memory::PoolUse;
use crate::plan::{End, GpuCopy, GpuDirection, Plan, Source, Strided};
use crate::request::{Holds, Request};
use crate::staging::{PeerSlot, PeerSlots};
use crate::sync::{FreeList, Priority, Workers};
use crate::sys::cuda::{Event, OwnedStream};
use once_cell::sync::OnceCell;
use std::sync::Arc;

/// The most copies in flight; the next waits for one of them to end.
const EVENTS: usize = 256;

/// A device pool that is in use, with what copies to and from it.
pub type OnDevice = (Arc<ServedGpu>, Arc<PoolUse>);

/// What serving device pools takes. It is made at export: while another thread is blocked on a full
/// stream, which may be waiting for the very peer that we serve, CUDA can make no stream, event or memory.
pub struct ServedGpu {
    gpu: Arc<Gpu>,
    /// Into the GPU or within it, and out of it.
    streams: [OwnedStream; 2],
    events: Arc<FreeList<Event>>,
}

pub struct Slots {
    served: OnceCell<Arc<ServedGpu>>,
    pub buffers: Arc<PeerSlots>,
    workers: Arc<Workers>,
    /// Makes the CUDA calls for peers. Only their streams wait for it, and no longer than their timeout:
    /// for a transfer of ours that it packs, `Scheduler::make_wait` waits on the host.
    gpu_thread: Workers,
    maker: Workers,
}

impl Slots {
    pub fn new(workers: Arc<Workers>, buffers: Arc<PeerSlots>) -> Result<Self> {
        Ok(Self {
            served: OnceCell::new(),
            buffers,
            workers,
            gpu_thread: Workers::start("kvlift-serve", 1)?,
            maker: Workers::start("kvlift-slots", 1)?,
        })
    }

    pub fn prepare(&self, gpu: &Arc<Gpu>) -> Result<Arc<ServedGpu>> {
        let prepare = || {
            let device = &gpu.scheduler.device;
            let streams = [OwnedStream::new(device)?, OwnedStream::new(device)?];
            let events = (0..EVENTS).map(|_| Event::new(device)).collect::<Result<_>>()?;
            Ok(Arc::new(ServedGpu { gpu: gpu.clone(), streams, events: FreeList::stocked(events) }))
        };
        self.served.get_or_try_init(prepare).cloned()
    }

    /// Runs copies whose `slot_end` counts from the slot's start, and then gives the slot back.
    ///
    /// # Safety
    /// That end lies within the slot. The other is host memory, or else lies in `device`'s pool; it
    /// stays valid until `done`, and whoever asked keeps other users away from it.
    pub unsafe fn copy(
        &self,
        mut copies: Vec<Strided>,
        (slot, slot_end): (PeerSlot, End),
        device: Option<OnDevice>,
        priority: Priority,
        done: impl FnOnce(Result<()>, PeerSlot) + Send + 'static,
    ) {
        for copy in &mut copies {
            if slot_end == End::Src { &mut copy.src } else { &mut copy.dst }
                .shift(slot.range.start);
        }
        let plan = Plan { source: Source::Memory, copies };
        let Some((gpu, pool)) = device else {
            // SAFETY: the caller vouches for both ends, and the slot is kept until the job has ended.
            return unsafe { HostJob::new(plan) }
                .spawn(&self.workers, priority, None, |result| done(result, slot));
        };
        self.gpu_thread.call(priority, move || {
            let link = match (slot.on_gpu, slot_end) {
                (true, _) => GpuDirection::DeviceToDevice,
                (false, End::Src) => GpuDirection::HostToDevice,
                (false, End::Dst) => GpuDirection::DeviceToHost,
            };
            // SAFETY: the caller vouches for both ends, and the slot is kept until the request ends.
            match catch_panic(|| unsafe { gpu.enqueue(pool, &plan, link) }) {
                Ok(request) => {
                    request.on_end(|outcome| done(outcome.result.clone(), slot));
                    gpu.gpu.scheduler.watch_closely(request);
                }
                Err(error) => done(Err(error), slot),
            }
        });
    }
}

impl Site {
    /// Gives `then`, which is brief, a slot for a device pool: a long one on its GPU, or a pinned one.
    pub fn with_gpu_slot(
        &mut self,
        served: Arc<ServedGpu>,
        on_gpu: bool,
        then: impl FnOnce(Result<PeerSlot>) + Send + 'static,
    ) {
        let device = served.gpu.scheduler.device.clone();
        self.waiting.push(self.slots.buffers.wait_for_cuda_slot(device, on_gpu, then));
    }

    /// Hands out the slots that have come free, oldest waiter first.
    pub fn hand_out_slots(&mut self) {
        self.waiting.retain_mut(|waiter| !waiter.poll(&self.slots.maker));
    }
}

impl ServedGpu {
    /// # Safety
    /// The plan is between the pool and a slot, as the link says, which lasts until the request ends.
    unsafe fn enqueue(
        self: &Arc<Self>,
        pool: Arc<PoolUse>,
        plan: &Plan,
        link: GpuDirection,
    ) -> Result<Arc<Request>> {
        let mut holds: Holds = vec![Box::new((self.clone(), pool.clone()))];
        let stream = self.streams[usize::from(link == GpuDirection::DeviceToHost)].get();
        let queue = self.gpu.scheduler.unwatched_queue(stream, &self.events)?;
        let method = self.gpu.method_chooser().choose(plan, link);
        // SAFETY: the caller vouches for the plan, and `close` keeps the pool.
        let queued = unsafe {
            self.gpu.enqueue(
                &queue,
                &GpuJob {
                    plan,
                    copy: GpuCopy { direction: link, method },
                    seams: [pool.seams(); 2],
                    may_allocate: false,
                },
                &mut holds,
            )
        };
        queue.close(queued, holds)
    }
}
