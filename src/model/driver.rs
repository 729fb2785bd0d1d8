//! A model of the CUDA driver, so that the checker can also choose when a stream's work runs.
//!
//! It has one stream, which is a thread that runs what is queued, in order. Its memory is the
//! host's, and it runs no kernel. Calls that are not named here succeed and do nothing.

use crate::primitives::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use crate::primitives::{mpsc, thread};
use crate::sys::cuda::Api;
use crate::sys::cuda::{DeferredFree, Device, Stream, install_model};
use crate::sys::starter::Starter;
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{CUdeviceptr, CUevent, CUstream};
use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::Arc;

type Work = Box<dyn FnOnce() + Send>;

// All of a check's threads run on one thread of the system's, and so share these.
thread_local! {
    static STREAM: RefCell<Option<mpsc::Sender<Work>>> = const { RefCell::new(None) };
    static CALLS_UNTIL_REFUSAL: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The stream runs until this is dropped.
pub struct Driver(());

impl Driver {
    /// `refused_call` says which call that queues work fails, counting from 0.
    pub fn start(refused_call: Option<usize>) -> Self {
        install_model(entry_points);
        let (stream, queued) = mpsc::channel::<Work>();
        thread::spawn(|| queued.into_iter().for_each(|work| work()));
        STREAM.set(Some(stream));
        CALLS_UNTIL_REFUSAL.set(refused_call);
        Self(())
    }

    pub fn open_device(&self) -> Arc<Device> {
        Device::open(0, DeferredFree::new(Arc::new(Starter::new().unwrap()))).unwrap()
    }

    pub fn stream(&self) -> Stream {
        // SAFETY: the model takes any handle for its one stream.
        unsafe { Stream::from_raw(3) }
    }

    /// Queues the caller's own work, which is never refused.
    pub fn launch(&self, work: impl FnOnce() + Send + 'static) {
        send(work);
    }

    pub fn synchronize(&self) {
        synchronize();
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        drop(STREAM.take());
    }
}

fn send(work: impl FnOnce() + Send + 'static) {
    let stream = STREAM.take().expect("only one thread queues work, while the driver lives");
    stream.send(Box::new(work)).unwrap();
    STREAM.set(Some(stream));
}

fn queue(work: impl FnOnce() + Send + 'static) -> CUresult {
    let calls_left = CALLS_UNTIL_REFUSAL.get();
    CALLS_UNTIL_REFUSAL.set(calls_left.and_then(|calls| calls.checked_sub(1)));
    if calls_left == Some(0) {
        return CUDA_ERROR_UNKNOWN;
    }
    send(work);
    CUDA_SUCCESS
}

fn synchronize() -> CUresult {
    let (sender, passed) = mpsc::channel();
    send(move || sender.send(()).unwrap());
    passed.recv().unwrap();
    CUDA_SUCCESS
}

/// # Safety
/// `output` is writable.
unsafe fn give<T>(output: *mut T, value: T) -> CUresult {
    // SAFETY: the caller vouches for the pointer.
    unsafe { output.write(value) };
    CUDA_SUCCESS
}

/// An event is a flag that says whether it has passed, and is never freed.
fn flag_of(event: CUevent) -> &'static AtomicBool {
    // SAFETY: every event comes from `cuEventCreate` below.
    unsafe { &*event.cast() }
}

fn word_at(address: CUdeviceptr) -> &'static AtomicU32 {
    // SAFETY: the library keeps a word that a stream uses until the stream has passed it.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

fn record(event: CUevent, _: CUstream) -> CUresult {
    let passed = flag_of(event);
    passed.store(false, SeqCst);
    queue(move || passed.store(true, SeqCst))
}

fn wait_word(_: CUstream, address: CUdeviceptr, value: u32, _flags: u32) -> CUresult {
    queue(move || {
        while (word_at(address).load(SeqCst).wrapping_sub(value) as i32) < 0 {
            thread::yield_now();
        }
    })
}

fn copy(to: CUdeviceptr, from: CUdeviceptr, size: usize, _: CUstream) -> CUresult {
    // SAFETY: the library keeps both ranges until the stream has passed the copy.
    queue(move || unsafe { ptr::copy(from as *const u8, to as *mut u8, size) })
}

fn entry_points() -> Api {
    // SAFETY: as with the real driver, the library passes writable outputs, and frees only what
    // it was given.
    unsafe {
        Api {
            cuDriverGetVersion: |version| give(version, 12_000),
            cuDeviceGetCount: |count| give(count, 1),
            cuMemAlloc_v2: |address, size| give(address, libc::calloc(size, 1) as CUdeviceptr),
            cuMemFree_v2: |address| {
                libc::free(address as *mut _);
                CUDA_SUCCESS
            },
            cuMemHostAlloc: |address, size, _| give(address, libc::malloc(size)),
            cuMemFreeHost: |address| {
                libc::free(address);
                CUDA_SUCCESS
            },
            cuEventCreate: |event, _| {
                give(event, Box::into_raw(Box::<AtomicBool>::default()).cast())
            },
            cuEventRecord: record,
            cuEventQuery: |event| match flag_of(event).load(SeqCst) {
                true => CUDA_SUCCESS,
                false => CUDA_ERROR_NOT_READY,
            },
            cuMemcpyAsync: copy,
            cuStreamSynchronize: |_| synchronize(),
            cuStreamWaitValue32_v2: wait_word,
            cuStreamWriteValue32_v2: |_, address, value, _| {
                queue(move || word_at(address).store(value, SeqCst))
            },
            ..Api::doing_nothing()
        }
    }
}
