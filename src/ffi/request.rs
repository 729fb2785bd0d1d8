//! Following a request, and reading its results.

use super::arguments::{Out, borrow, release, timeout};
use super::digests::kvlift_digest;
use super::handles::kvlift_request;
use super::options::kvlift_stream;
use super::status::{guard, kvlift_status};
use crate::error::bail;
use crate::request::MAX_IN_FLIGHT;
use crate::sys::cuda::Stream;
use std::ffi::{c_int, c_void};

/// Receives a request's final status. If that is a failure, call `kvlift_last_error` inside the
/// callback for its message.
pub type kvlift_request_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, status: kvlift_status)>;

/// The most requests that one context can have in flight.
pub const KVLIFT_MAX_REQUESTS_IN_FLIGHT: usize = 65536;
const _: () = assert!(KVLIFT_MAX_REQUESTS_IN_FLIGHT == MAX_IN_FLIGHT);

/// Sets `*done` to true if a request has ended, and to false if it is still running. Does not wait.
///
/// Ownership: borrows `request`.
/// Threads: any, also while others wait.
/// Errors: if the request has failed, its own status and message. `*done` is still set, to true.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_poll(
    request: *const kvlift_request,
    done: *mut bool,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let out = Out::new(done, "done")?;
        let Some(outcome) = handle.inner.request.poll() else { return out.write(false) };
        out.write(true)?;
        outcome.result
    })
}

/// Waits up to `timeout_ns` for a request to end. A timeout of 0 does not wait, and
/// `KVLIFT_FOREVER` has no limit.
///
/// Ownership: borrows `request`; the caller still releases it.
/// Threads: several may wait on one request at once, and all get the same result.
/// Errors: `KVLIFT_ERR_TIMEOUT` if it is still running. That does not cancel it, so leave its
/// blocks alone. If the request has failed, its own status and message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_wait(
    request: *const kvlift_request,
    timeout_ns: u64,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        handle.inner.request.wait(timeout(timeout_ns))
    })
}

/// Makes later work on `stream` wait for a request to end, without blocking the calling thread. The
/// stream also continues if the request fails, so check the request before you trust what the
/// stream computed.
///
/// There is one exception. If NIXL accesses device memory directly for the request (see
/// `allow_gpu_rdma`), a waiting stream could deadlock, so the calling thread waits instead.
///
/// Ownership: borrows `request`, which may be released at once.
/// Threads: any.
/// Errors: `KVLIFT_ERR_CUDA_UNAVAILABLE` if there is no driver; `KVLIFT_ERR_UNSUPPORTED` for a
/// stream under graph capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_stream_wait_request(
    stream: kvlift_stream,
    request: *const kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer and the stream.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let stream = Stream::from_raw(stream as usize);
        handle.context.engine.scheduler()?.make_wait(stream, &handle.inner.request)
    })
}

/// Arranges for `callback` to be called once, when the request ends. If the request has ended
/// already, it is called soon.
///
/// Ownership: borrows `request`, which may be released at once. `user_data` must stay valid until
/// the callback has run.
/// Threads: any. A context's callbacks run one at a time on a thread of their own, which no
/// transfer waits for. So they may call kvlift and CUDA, and release any handle.
/// Errors: `KVLIFT_ERR_BUSY` if the context has 1,048,576 callbacks still to run. After any error,
/// the callback is never called.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_add_callback(
    request: *const kvlift_request,
    callback: kvlift_request_callback,
    user_data: *mut c_void,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer, and the caller keeps the callback and its
    // data usable from any thread.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let Some(callback) = callback else { bail!(InvalidArgument, "callback is NULL") };
        let user_data = user_data as usize;
        // The callback may release the handle before this call has returned.
        let engine = handle.context.engine.clone();
        let request = handle.inner.request.clone();
        engine.call_back(&request, move |result| {
            let status = guard(|| result);
            callback(user_data as *mut c_void, status)
        })
    })
}

/// Gives a file descriptor that becomes readable when the request ends, for `poll` or `epoll`.
///
/// Ownership: the descriptor belongs to the request handle, and is closed when that is released. Do
/// not read or close it.
/// Threads: any; every call gives the same descriptor.
/// Errors: `KVLIFT_ERR_SYSTEM` if the process has no descriptor to spare.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_fd(
    request: *const kvlift_request,
    fd: *mut c_int,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let out = Out::new(fd, "fd")?;
        let engine = &handle.context.engine;
        let event_fd = handle.inner.event_fd(|request| engine.watch_closely(request))?;
        out.write(event_fd.fd())
    })
}

/// Stops the parts of a request that are still waiting for a host thread, the disk or a peer, and
/// returns at once. A transfer from a peer also stops waiting for the peer's answers. Work that is
/// queued on the GPU cannot be stopped.
///
/// Wait for the request as usual. It fails with `KVLIFT_ERR_CANCELLED` if any part was stopped. If
/// it is ordered with a stream, it does not end before the earlier work on that stream does.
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

/// Reports the digests of a `kvlift_checksum_async`, or of a transfer with
/// `KVLIFT_FLAG_KEEP_DIGESTS`: one for each block id, in the same order, or with
/// `KVLIFT_FLAG_LAYER_DIGESTS` one for each of its layers. This also works after a failure, and a
/// block that did not arrive whole then has zeros. A block that did not match `expected_digests`
/// has the digest of its damaged bytes.
///
/// Ownership: `*digests` belongs to the request handle, and is valid until that is released.
/// Threads: any.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running; `KVLIFT_ERR_UNSUPPORTED` if it
/// does not keep digests.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_digests(
    request: *const kvlift_request,
    digests: *mut *const kvlift_digest,
    count: *mut usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let digests = Out::new(digests, "digests")?;
        let count = Out::new(count, "count")?;
        let kept = handle.inner.digests()?;
        digests.write(kept.as_ptr().cast())?;
        count.write(kept.len())
    })
}

/// Lists the bad blocks: those that did not arrive intact. They are given in ascending order, as
/// positions in the source's `ids`, or in the destination's if the transfer had
/// `KVLIFT_FLAG_HASH_DESTINATION`. Every block that is not listed did arrive intact.
///
/// After a success, the list is empty. After an I/O failure or a digest mismatch, it is exact,
/// unless the file was truncated or GPUDirect Storage was used. Then, as after any other failure,
/// it may include blocks that were not harmed.
///
/// Ownership: `*indices` belongs to the request handle, and is valid until that is released.
/// Threads: any.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_bad_blocks(
    request: *const kvlift_request,
    indices: *mut *const u32,
    count: *mut usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let indices = Out::new(indices, "indices")?;
        let count = Out::new(count, "count")?;
        let bad = &handle.inner.report()?.bad;
        indices.write(bad.as_ptr())?;
        count.write(bad.len())
    })
}

/// Lists those of the bad blocks whose destination may still be written, because the peer may only
/// have been slow. They are numbered as in `kvlift_request_get_bad_blocks`. The list becomes empty
/// once the peer has answered or its connection is gone, so call again to find out.
///
/// After a transfer to a peer, the bytes may still arrive in the peer's pool, so the peer must not
/// yet reuse the blocks that they go to. After a transfer from a peer, the list is empty. But with
/// `KVLIFT_FLAG_PEER_IN_PLACE`, in either direction, the source may still be read and the
/// destination written: leave both alone.
///
/// Ownership: `*indices` belongs to the request handle, and is valid until that is released.
/// Threads: any.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the request is still running.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_get_unsettled_blocks(
    request: *const kvlift_request,
    indices: *mut *const u32,
    count: *mut usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let indices = Out::new(indices, "indices")?;
        let count = Out::new(count, "count")?;
        let unsettled = handle.inner.report()?.still_unsettled();
        indices.write(unsettled.as_ptr())?;
        count.write(unsettled.len())
    })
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
