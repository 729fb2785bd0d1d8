use super::arguments::{Out, borrow, release};
use super::status::{guard, kvlift_status};
use super::transfer::kvlift_stream;
use crate::context::Context;
use crate::sys::cuda::Stream;
use crate::transfer::Request;
use std::sync::Arc;
use std::time::Duration;

/// A transfer or fill in progress, and then its result.
pub struct kvlift_request {
    pub(super) request: Arc<Request>,
    pub(super) context: Arc<Context>,
}

/// A timeout that never comes.
pub const KVLIFT_FOREVER: u64 = u64::MAX;

pub(super) fn timeout(nanoseconds: u64) -> Duration {
    if nanoseconds == KVLIFT_FOREVER { Duration::MAX } else { Duration::from_nanos(nanoseconds) }
}

/// Reports, without waiting, whether a request has succeeded (`*done` is true) or is still running.
///
/// Ownership: borrows `request`.
/// Threads: any, also while others wait.
/// Errors: the request's own status and message, if it has failed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_poll(
    request: *const kvlift_request,
    done: *mut bool,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(request, "request")?, Out::new(done, "done")?) };
        out.write(handle.request.poll().transpose()?.is_some())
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
    guard(|| unsafe { borrow(request, "request") }?.request.wait(timeout(timeout_ns)))
}

/// Makes later work on `stream` wait for a request to end, and does not block the host. The stream
/// goes on after a failure too, so check the request before trusting what it computed.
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
        handle.context.resources.timeline()?.make_wait(stream, &handle.request)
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
