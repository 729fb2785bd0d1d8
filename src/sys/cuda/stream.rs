//! Streams, events, and the operations that go on a stream.

use super::api::api;
use super::batch::Copies;
use super::device::{Current, Device};
use super::driver::{check, cu};
use super::green;
use crate::error::{Result, bail};
use cudarc::driver::sys::{self, CUcontext, CUevent, CUresult, CUstream, CUstreamCaptureStatus};
use std::ptr;
use std::sync::Arc;

/// A borrowed stream handle. 0 and 1 are the legacy default stream; 2 is the calling thread's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream {
    handle: usize,
    /// The green context whose default stream is meant, if the caller had one current.
    green_context: Option<usize>,
    /// It is ours, and its kernels may be launched as `Graphs`.
    pub(super) takes_graphs: bool,
}

/// While this lives, the driver takes the handle for the stream that the caller meant.
pub(super) struct Entered(Stream);

impl Stream {
    /// Called before `Device::enter`, which hides the caller's current context.
    ///
    /// # Safety
    /// `handle` is 0, 1, 2 or a live stream, for as long as the value is used.
    pub unsafe fn from_raw(handle: usize) -> Self {
        let stream = Self { handle, green_context: None, takes_graphs: false };
        let green_context = if stream.is_legacy() { green::current() } else { None };
        Self { green_context: green_context.map(|context| context as usize), ..stream }
    }

    pub fn is_legacy(self) -> bool {
        self.handle <= 1
    }

    /// Tells live streams apart with no call to the driver. The thread that gave the stream calls it.
    pub fn key(self) -> [usize; 2] {
        thread_local!(static PLACE: u8 = const { 0 });
        match self.handle {
            0 | 1 => [0, self.green_context.unwrap_or(0)],
            2 => [2, PLACE.with(|place| ptr::from_ref(place).addr())],
            handle => [handle, 0],
        }
    }

    pub(super) fn enter(self) -> Result<Entered> {
        if let Some(context) = self.green_context {
            // SAFETY: the caller keeps its default stream alive, and so the context. `Entered` pops it.
            unsafe { cu!(cuCtxPushCurrent_v2(context as CUcontext)) }?;
        }
        Ok(Entered(self))
    }
}

impl Entered {
    pub(super) fn raw(&self) -> CUstream {
        self.0.handle as CUstream
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        if self.0.green_context.is_some() {
            // SAFETY: this undoes `Stream::enter`, on the same thread.
            let _ = unsafe { cu!(cuCtxPopCurrent_v2(&mut ptr::null_mut())) };
        }
    }
}

/// A stream of ours. It does not synchronise with the default stream, and has the highest priority
/// so that its brief kernels start between the model's and the PCIe link stays busy.
pub struct OwnedStream {
    device: Arc<Device>,
    stream: Stream,
}

impl OwnedStream {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        let mut priority = 0;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context is current, and the outputs are locals.
        unsafe {
            cu!(cuCtxGetStreamPriorityRange(&mut 0, &mut priority))?;
            cu!(cuStreamCreateWithPriority(&mut handle, flags, priority))?;
        }
        Ok(Self {
            device: device.clone(),
            stream: Stream { handle: handle as usize, green_context: None, takes_graphs: true },
        })
    }

    /// For launches that must go on while another thread is blocked on a full stream, as plain ones are known to.
    pub fn with_plain_launches(device: &Arc<Device>) -> Result<Self> {
        let mut own = Self::new(device)?;
        own.stream.takes_graphs = false;
        Ok(own)
    }

    pub fn get(&self) -> Stream {
        self.stream
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        let stream = self.stream;
        // SAFETY: `new` made it. The driver lets queued work finish.
        self.device.dispose(move || unsafe { cu!(cuStreamDestroy_v2(stream.enter()?.raw())) });
    }
}

pub struct Event {
    device: Arc<Device>,
    handle: usize,
}

impl Event {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let _current = device.enter()?;
        let mut handle = ptr::null_mut();
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: the context is current, and `handle` is a local.
        unsafe { cu!(cuEventCreate(&mut handle, flags)) }?;
        Ok(Self { device: device.clone(), handle: handle as usize })
    }

    /// Whether the work before the last `record` has ended; an error if the GPU has faulted.
    pub fn has_passed(&self) -> Result<bool> {
        let _current = self.device.enter()?;
        // SAFETY: the event is alive.
        has_ended(unsafe { (api().cuEventQuery)(self.handle as CUevent) })
    }
}

fn has_ended(queried: CUresult) -> Result<bool> {
    match queried {
        CUresult::CUDA_ERROR_NOT_READY => Ok(false),
        status => check("work on the GPU", status).map(|()| true),
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let handle = self.handle;
        // SAFETY: `new` made it. The driver keeps what queued waits still need.
        self.device.dispose(move || unsafe { cu!(cuEventDestroy_v2(handle as CUevent)) });
    }
}

impl Current<'_> {
    /// Whether what is queued on the stream goes into a graph.
    pub fn is_capturing(&self, stream: Stream) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: a `Stream` is live, and `status` is a local.
        let asked = unsafe { (api().cuStreamIsCapturing)(stream.enter()?.raw(), &mut status) };
        if asked == CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT {
            bail!(
                Unsupported,
                "stream {:#x} is the legacy default stream, and would break another's graph capture",
                stream.handle
            );
        }
        check("cuStreamIsCapturing", asked)?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    /// Refuses a caller's stream that a request's work cannot go on.
    pub fn check_stream(&self, stream: Stream) -> Result<()> {
        if self.is_capturing(stream)? {
            bail!(
                Unsupported,
                "stream {:#x} is under graph capture; only kvlift_prepared_launch can be captured, with no request",
                stream.handle
            );
        }
        self.check_context_of(stream)
    }

    /// Refuses a stream that cannot run this context's kernels.
    pub fn check_context_of(&self, stream: Stream) -> Result<()> {
        let mut context = ptr::null_mut();
        // SAFETY: a `Stream` is live, and `context` is a local.
        let asked = unsafe { cu!(cuStreamGetCtx(stream.enter()?.raw(), &mut context)) };
        let ours = self.device.context as CUcontext;
        // SAFETY: a `Stream` is live.
        if context != ours && unsafe { green::primary_of(stream.enter()?.raw()) } != Some(ours) {
            asked?;
            let handle = stream.handle;
            let ordinal = self.device.ordinal;
            bail!(
                InvalidArgument,
                "stream {handle:#x} is not in the primary context of GPU {ordinal}, nor in a green context of it"
            );
        }
        Ok(())
    }

    /// A number that no other stream of this process has or will have, unlike a handle.
    pub fn stream_id(&self, stream: Stream) -> Result<u64> {
        let mut id = 0;
        // SAFETY: a `Stream` is live, and `id` is a local.
        unsafe { cu!(cuStreamGetId(stream.enter()?.raw(), &mut id)) }?;
        Ok(id)
    }

    /// An error if the GPU has faulted, so that the stream's work will never end.
    pub fn check_for_fault(&self, stream: Stream) -> Result<()> {
        // SAFETY: a `Stream` is live.
        has_ended(unsafe { (api().cuStreamQuery)(stream.enter()?.raw()) }).map(drop)
    }

    pub fn synchronize(&self, stream: Stream) -> Result<()> {
        // SAFETY: a `Stream` is live.
        unsafe { cu!(cuStreamSynchronize(stream.enter()?.raw())) }
    }

    pub fn record(&self, stream: Stream, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { cu!(cuEventRecord(event.handle as CUevent, stream.enter()?.raw())) }
    }

    /// Holds `stream` until the event's latest `record`, as of this call, has passed.
    pub fn wait_event(&self, stream: Stream, event: &Event) -> Result<()> {
        // SAFETY: both handles are live.
        unsafe { cu!(cuStreamWaitEvent(stream.enter()?.raw(), event.handle as CUevent, 0)) }
    }

    /// Holds `stream` until the word at `address` is at or past `value`, counting with wrap-around.
    ///
    /// # Safety
    /// The word is pinned until the stream has passed this point.
    pub unsafe fn wait_word(&self, stream: Stream, address: u64, value: u32) -> Result<()> {
        let at_least = sys::CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: a `Stream` is live; the caller vouches for the rest.
        unsafe { cu!(cuStreamWaitValue32_v2(stream.enter()?.raw(), address, value, at_least)) }
    }

    /// Writes a word once the stream's earlier writes are visible to the host.
    ///
    /// # Safety
    /// The word is pinned until the stream has passed this point.
    pub unsafe fn write_word(&self, stream: Stream, address: u64, value: u32) -> Result<()> {
        // SAFETY: a `Stream` is live; the caller vouches for the rest.
        unsafe { cu!(cuStreamWriteValue32_v2(stream.enter()?.raw(), address, value, 0)) }
    }

    /// Whether `copy` takes all of its copies in one call there.
    pub fn batches_copies(&self, stream: Stream) -> bool {
        self.device.has_batch_copy() && !stream.is_legacy()
    }

    /// Gives copies to the copy engine: in one call where the driver and the stream allow it.
    ///
    /// # Safety
    /// Each range lies in one piece of device or pinned memory that stays valid until the copy has
    /// run, and no destination overlaps another range.
    pub unsafe fn copy(&self, stream: Stream, copies: &Copies) -> Result<()> {
        let count = copies.sizes.len();
        if let Some(batch) = self.device.batch
            && count > 1
            && !stream.is_legacy()
        {
            // SAFETY: the stream and the count were just checked; the caller vouches for the rest.
            return check("cuMemcpyBatchAsync", unsafe {
                batch.call(copies, stream.enter()?.raw())
            });
        }
        for index in 0..count {
            let from = copies.sources[index];
            let to = copies.destinations[index];
            let size = copies.sizes[index];
            // SAFETY: a `Stream` is live; the caller vouches for the rest.
            unsafe { cu!(cuMemcpyAsync(to, from, size, stream.enter()?.raw())) }?;
        }
        Ok(())
    }
}
