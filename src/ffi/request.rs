use super::arguments::{Out, borrow, release};
use super::digests::kvlift_digest;
use super::options::kvlift_stream;
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::request::{BlockReport, MAX_IN_FLIGHT, RequestHandle};
use crate::sys::cuda::Stream;
use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::time::Duration;

/// A transfer, fill or checksum in progress, and then its result.
pub struct kvlift_request {
    pub(super) inner: RequestHandle,
    pub(super) context: Arc<Context>,
}

/// Gets a request's final status; if that is a failure, `kvlift_last_error` has its message.
pub type kvlift_request_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, status: kvlift_status)>;

/// The most requests that one context can have in flight.
pub const KVLIFT_MAX_REQUESTS_IN_FLIGHT: usize = 65536;
const _: () = assert!(KVLIFT_MAX_REQUESTS_IN_FLIGHT == MAX_IN_FLIGHT);

/// A timeout that never comes.
pub const KVLIFT_FOREVER: u64 = u64::MAX;

pub(super) fn timeout(nanoseconds: u64) -> Duration {
    if nanoseconds == KVLIFT_FOREVER { Duration::MAX } else { Duration::from_nanos(nanoseconds) }
}

/// Reports, without waiting, whether a request has ended (`*done` is true) or is still running.
///
/// Ownership: borrows `request`.
/// Threads: any, also while others wait.
/// Errors: the request's own status and message, if it has failed. `*done` is then true all the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_poll(
    request: *const kvlift_request,
    done: *mut bool,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(request, "request")?, Out::new(done, "done")?) };
        let outcome = handle.inner.request.poll();
        out.write(outcome.is_some())?;
        outcome.map_or(Ok(()), |outcome| outcome.result)
    })
}

/// Waits up to `timeout_ns` for a request to end: 0 only looks, and `KVLIFT_FOREVER` has no limit.
///
/// Ownership: borrows `request`; the caller still releases it.
/// Threads: several may wait on one request at once, and all get the same result.
/// Errors: `KVLIFT_ERR_TIMEOUT` if it is still running: it is not cancelled, so leave its blocks
/// alone. Otherwise the request's own status and message, if it has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_wait(
    request: *const kvlift_request,
    timeout_ns: u64,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer.
    guard(|| unsafe { borrow(request, "request") }?.inner.request.wait(timeout(timeout_ns)))
}

/// Makes later work on `stream` wait for a request to end, and does not block the host. The stream
/// goes on after a failure too, so check the request before trusting what it computed.
/// If NIXL touches device memory for the request (`allow_gpu_rdma`), this waits on the host instead.
///
/// Ownership: borrows `request`, which may be released at once.
/// Threads: any.
/// Errors: `KVLIFT_ERR_CUDA_UNAVAILABLE`; `KVLIFT_ERR_UNSUPPORTED` for a stream under graph capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_stream_wait_request(
    stream: kvlift_stream,
    request: *const kvlift_request,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer and the stream.
        let (handle, stream) =
            unsafe { (borrow(request, "request")?, Stream::from_raw(stream as usize)) };
        handle.context.engine.scheduler()?.make_wait(stream, &handle.inner.request)
    })
}

/// Has `callback` called once when the request ends, or soon if it has ended.
///
/// Ownership: borrows `request`, which may be released at once; `user_data` is used until the call.
/// Threads: any. A context's callbacks run one at a time on a thread of their own, which no
/// transfer waits for: they may call kvlift and CUDA, and release any handle.
/// Errors: `KVLIFT_ERR_BUSY` if the context has 1,048,576 callbacks still to run. After any error
/// the callback is never called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_add_callback(
    request: *const kvlift_request,
    callback: kvlift_request_callback,
    user_data: *mut c_void,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        let (handle, user_data) = (unsafe { borrow(request, "request") }?, user_data as usize);
        let Some(callback) = callback else { bail!(InvalidArgument, "callback is NULL") };
        // The callback may release the handle before this call has returned.
        let (engine, request) = (handle.context.engine.clone(), handle.inner.request.clone());
        engine.call_back(&request, move |result| {
            // SAFETY: the caller keeps the callback and its data usable from any thread.
            unsafe { callback(user_data as *mut c_void, guard(|| result)) }
        })
    })
}

/// Gives a descriptor that becomes readable when the request ends, for `poll` or `epoll`.
///
/// Ownership: the handle's, and closed by its release. Do not read or close it.
/// Threads: any; every call gives the same descriptor.
/// Errors: `KVLIFT_ERR_SYSTEM` if the process has no descriptor to spare.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_fd(
    request: *const kvlift_request,
    fd: *mut c_int,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(request, "request")?, Out::new(fd, "fd")?) };
        let engine = &handle.context.engine;
        out.write(handle.inner.event_fd(|request| engine.watch_closely(request))?.fd())
    })
}

/// Stops the copies, hashes, reads, writes and chunks for a peer that have not begun, and returns at once.
/// A pull also stops waiting for its peer. Wait for the request as
/// usual: it fails with `KVLIFT_ERR_CANCELLED` if anything was left out, and ends no sooner than its
/// stream reaches it. Work that is queued on the GPU cannot be stopped.
///
/// Ownership: borrows `request`.
/// Threads: any, also while others wait.
/// Errors: only the common ones; cancelling a request that has ended does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_cancel(request: *const kvlift_request) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        unsafe { borrow(request, "request") }?.inner.request.cancel();
        Ok(())
    })
}

/// Reports the digests of a `kvlift_checksum_async`, or of a transfer with `KVLIFT_FLAG_KEEP_DIGESTS`:
/// one for each block that it hashed. It does so after a failure too; a block that did not arrive whole has zeros.
///
/// Ownership: `*digests` is the handle's, and valid until its release.
/// Threads: any.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running; `KVLIFT_ERR_UNSUPPORTED` if it keeps none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_digests(
    request: *const kvlift_request,
    digests: *mut *const kvlift_digest,
    count: *mut usize,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the three pointers.
        let (handle, digests, count) = unsafe {
            (borrow(request, "request")?, Out::new(digests, "digests")?, Out::new(count, "count")?)
        };
        let kept = handle.inner.digests()?;
        digests.write(kept.as_ptr().cast()).and(count.write(kept.len()))
    })
}

/// Reports which blocks did not arrive intact, as ascending indices into the source's `ids`, or with
/// `KVLIFT_FLAG_HASH_DESTINATION` the destination's. Every other block did. After an I/O failure or a mismatch the list is exact; after any other failure
/// it may name more blocks than were harmed. After a success it is empty.
///
/// Ownership: `*indices` is the handle's, and valid until its release.
/// Threads: any.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_bad_blocks(
    request: *const kvlift_request,
    indices: *mut *const u32,
    count: *mut usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the three pointers.
    guard(|| unsafe { list_blocks(request, indices, count, |report| &report.bad) })
}

/// Reports those of the bad blocks that may still be written: a push's, in the peer's pool, or a pull's
/// that had `KVLIFT_FLAG_PEER_IN_PLACE`. Do not reuse the blocks that their tokens go to. The list becomes
/// empty once the peer has answered after all, or its connection is gone.
///
/// Ownership: `*indices` is the handle's, and valid until its release.
/// Threads: any.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_unsettled_blocks(
    request: *const kvlift_request,
    indices: *mut *const u32,
    count: *mut usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the three pointers.
    guard(|| unsafe { list_blocks(request, indices, count, BlockReport::still_unsettled) })
}

/// The pointers are as the header's contract says.
unsafe fn list_blocks(
    request: *const kvlift_request,
    indices: *mut *const u32,
    count: *mut usize,
    pick: fn(&BlockReport) -> &[u32],
) -> Result<()> {
    // SAFETY: the caller vouches for them.
    let (handle, indices, count) = unsafe {
        (borrow(request, "request")?, Out::new(indices, "indices")?, Out::new(count, "count")?)
    };
    let listed = pick(handle.inner.report()?);
    indices.write(listed.as_ptr()).and(count.write(listed.len()))
}

/// Releases a request handle. This neither cancels the work nor waits for it.
///
/// Ownership: takes `request`. NULL is ignored.
/// Threads: any; see "Freeing" above.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_release(request: *mut kvlift_request) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(request) }
}
