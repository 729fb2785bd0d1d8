//! The slots that peers write into and are served from, and the copies between those and pools.
//!
//! A slot is made when none is free, and kept. Each link has a bounded number of exchanges, so a
//! stuck peer holds only its own.

use super::engine::Site;
use super::waiting::Waiter;
use super::window::WINDOW;
use crate::error::{Result, catch_panic};
use crate::log::Level;
use crate::memory::PoolUse;
use crate::sys::by_size::BySize;
use crate::sys::cuda::{DeviceBuffer, Event, OwnedStream, PinnedBuffer};
use crate::sys::mapping::{Mapping, SMALL_PAGE};
use crate::sys::priority::Priority;
use crate::sys::shelf::{Lease, Shelf};
use crate::sys::workers::Workers;
use crate::transfer::gpu::{Gpu, GpuJob};
use crate::transfer::host::HostJob;
use crate::transfer::plan::{End, Plan, Source, Strided};
use crate::transfer::preferences::GpuMethod;
use crate::transfer::request::{Holds, Request};
use crate::transfer::route::{LONG_PEER_CHUNK, Link, Method, PEER_CHUNK};
use once_cell::sync::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The most copies in flight; the next waits for one of them to end.
const EVENTS: usize = 256;

pub struct Buffer {
    pub range: Range<u64>,
    pub on_gpu: bool,
    pub memory: Arc<dyn Send + Sync>,
}

pub type Slot = Lease<Buffer>;

/// A device pool that is in use, with what copies to and from it.
pub type OnDevice = (Arc<ServedGpu>, Arc<PoolUse>);

/// What serving device pools takes. It is made at export: while another thread is blocked on a full
/// stream, which may be waiting for the very peer that we serve, CUDA can make no stream, event or memory.
pub struct ServedGpu {
    gpu: Arc<Gpu>,
    /// Into the GPU or within it, and out of it.
    streams: [OwnedStream; 2],
    events: Arc<Shelf<Event>>,
}

pub struct Slots {
    served: OnceCell<Arc<ServedGpu>>,
    stocked: OnceCell<()>,
    pageable: BySize<Arc<Shelf<Buffer>>>,
    pinned: Arc<Shelf<Buffer>>,
    on_gpu: Arc<Shelf<Buffer>>,
    /// Bytes on the host, and on the GPU.
    made: [AtomicU64; 2],
    workers: Arc<Workers>,
    /// Makes the CUDA calls for peers. Only their streams wait for it, and no longer than their timeout:
    /// for a transfer of ours that it packs, `Timeline::make_wait` waits on the host.
    gpu_thread: Workers,
    maker: Workers,
}

impl Slots {
    pub fn new(workers: Arc<Workers>) -> Result<Self> {
        let [pinned, on_gpu] = std::array::from_fn(|_| Shelf::new(usize::MAX));
        Ok(Self {
            served: OnceCell::new(),
            stocked: OnceCell::new(),
            pageable: BySize::new(PEER_CHUNK, || Shelf::new(usize::MAX)),
            pinned,
            on_gpu,
            made: Default::default(),
            workers,
            gpu_thread: Workers::start("kvlift-serve", 1)?,
            maker: Workers::start("kvlift-slots", 1)?,
        })
    }

    pub fn allocated_bytes(&self) -> (u64, u64) {
        self.made.each_ref().map(|made| made.load(Ordering::Relaxed)).into()
    }

    fn count(
        &self,
        (address, size): (u64, u64),
        on_gpu: bool,
        memory: impl Send + Sync + 'static,
    ) -> Buffer {
        self.made[usize::from(on_gpu)].fetch_add(size, Ordering::Relaxed);
        Buffer { range: address..address + size, on_gpu, memory: Arc::new(memory) }
    }

    /// One that holds `bytes`, which are at most `PEER_CHUNK`.
    pub fn pageable(&self, bytes: u64) -> Result<Slot> {
        let class = self.pageable.fitting(bytes);
        class.stock.lease(|| {
            Mapping::new(class.bytes, SMALL_PAGE, None)
                .map(|mapping| self.count((mapping.address(), class.bytes), false, mapping))
        })
    }

    fn pin(&self, gpu: &Gpu, size: u64) -> Result<Buffer> {
        let buffer = PinnedBuffer::new(&gpu.timeline.device, size, SMALL_PAGE)?;
        Ok(self.count((buffer.address(), size), false, buffer))
    }

    /// A long slot, which is pinned instead if the GPU is full.
    fn allocate_on_gpu(&self, gpu: &Gpu) -> Result<Buffer> {
        let device = &gpu.timeline.device;
        match DeviceBuffer::new(device, LONG_PEER_CHUNK) {
            Ok(buffer) => Ok(self.count((buffer.address(), LONG_PEER_CHUNK), true, buffer)),
            Err(error) => {
                gpu.log.write(Level::Warning, &format!("using a pinned slot for a peer: {error}"));
                self.pin(gpu, LONG_PEER_CHUNK)
            }
        }
    }

    pub fn stock_pinned(&self, gpu: &Gpu) -> Result<()> {
        let lease = |_| self.pinned.lease(|| self.pin(gpu, PEER_CHUNK));
        let stock = || (0..2 * WINDOW).map(lease).collect::<Result<Vec<_>>>().map(drop);
        self.stocked.get_or_try_init(stock).copied()
    }

    pub fn prepare(&self, gpu: &Arc<Gpu>) -> Result<Arc<ServedGpu>> {
        let prepare = || {
            let device = &gpu.timeline.device;
            let streams = [OwnedStream::new(device)?, OwnedStream::new(device)?];
            let events = (0..EVENTS).map(|_| Event::new(device)).collect::<Result<_>>()?;
            Ok(Arc::new(ServedGpu { gpu: gpu.clone(), streams, events: Shelf::stocked(events) }))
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
        (slot, slot_end): (Slot, End),
        device: Option<OnDevice>,
        priority: Priority,
        done: impl FnOnce(Result<()>, Slot) + Send + 'static,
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
                (true, _) => Link::DeviceToDevice,
                (false, End::Src) => Link::HostToDevice,
                (false, End::Dst) => Link::DeviceToHost,
            };
            // SAFETY: the caller vouches for both ends, and the slot is kept until the request ends.
            match catch_panic(|| unsafe { gpu.enqueue(pool, &plan, link) }) {
                Ok(request) => {
                    request.on_end(|result| done(result.clone(), slot));
                    gpu.gpu.timeline.watch_closely(request);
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
        then: impl FnOnce(Result<Slot>) + Send + 'static,
    ) {
        let slots = self.slots.clone();
        let shelf = if on_gpu { &slots.on_gpu } else { &slots.pinned }.clone();
        let make = move || match on_gpu {
            true => slots.allocate_on_gpu(&served.gpu),
            false => slots.pin(&served.gpu, PEER_CHUNK),
        };
        self.waiting.push(Waiter::new(shelf, make, then));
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
        link: Link,
    ) -> Result<Arc<Request>> {
        let mut holds: Holds = vec![Box::new((self.clone(), pool.clone()))];
        let stream = self.streams[usize::from(link == Link::DeviceToHost)].get();
        let queue = self.gpu.timeline.unwatched_queue(stream, &self.events)?;
        let method = Method::choose(plan, link, GpuMethod::Automatic, self.gpu.abilities(None));
        // SAFETY: the caller vouches for the plan, and `close` keeps the pool.
        let queued = unsafe {
            self.gpu.enqueue(
                &queue,
                &GpuJob { plan, link, method, seams: [pool.seams(); 2], may_allocate: false },
                &mut holds,
            )
        };
        queue.close(queued, holds)
    }
}
