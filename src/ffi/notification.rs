use super::arguments::{Out, borrow, borrow_array, release};
use super::context::kvlift_context;
use super::digests::kvlift_digest;
use super::peer::kvlift_peer;
use super::request::{kvlift_request, timeout};
use super::status::{guard, kvlift_status};
use crate::peer::{MAX_NOTIFICATION_BYTES, Notification};
use crate::request::RequestHandle;
use std::ffi::{c_int, c_void};

/// The most bytes in a notification, counting 32 for each digest.
pub const KVLIFT_MAX_NOTIFICATION_SIZE: usize = 16777216;
const _: () = assert!(KVLIFT_MAX_NOTIFICATION_SIZE == MAX_NOTIFICATION_BYTES);

/// What a peer sent. Only kvlift makes these.
#[repr(C)]
pub struct kvlift_notification {
    /// The library's, which says which fields of later releases it has.
    pub struct_size: u32,
    pub reserved: u32,
    /// The sending context's.
    pub worker_id: u64,
    pub data: *const c_void,
    pub size: usize,
    /// With `KVLIFT_FLAG_SEND_DIGESTS`, one for each source block of the transfer.
    pub digests: *const kvlift_digest,
    pub digest_count: usize,
}

#[repr(C)]
struct Owned {
    view: kvlift_notification,
    _contents: Notification,
}

/// Sends bytes to a peer. The request succeeds once they wait in its context.
///
/// Ownership: `data` is copied. The caller releases `*request`; `request` may be NULL.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for too many bytes; `KVLIFT_ERR_PEER` if the peer is lost.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_peer_notify(
    peer: *const kvlift_peer,
    data: *const c_void,
    size: usize,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the three pointers.
    guard(|| unsafe {
        let (handle, out) = (borrow(peer, "peer")?, Out::optional(request, "request")?);
        Notification::check_size(size, 0)?;
        let request = handle
            .context
            .notify(&handle.peer, borrow_array(data.cast(), size, "data")?.to_vec())?;
        out.map_or(Ok(()), |out| {
            out.give(kvlift_request {
                inner: RequestHandle::new(request, 0, false),
                context: handle.context.clone(),
            })
        })
    })
}

/// Takes the oldest notification from any peer, waiting up to `timeout_ns` for one: 0 only looks,
/// and `KVLIFT_FOREVER` has no limit. Past 65,536 or 256 MiB untaken, senders are refused.
///
/// Ownership: the caller passes `*notification` to `kvlift_notification_release`.
/// Threads: any; each notification goes to one.
/// Errors: `KVLIFT_ERR_TIMEOUT` if none came; `KVLIFT_ERR_NIXL_UNAVAILABLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_wait_notification(
    context: *const kvlift_context,
    timeout_ns: u64,
    notification: *mut *mut kvlift_notification,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?, Out::new(notification, "notification")?) };
        let contents = context.0.engine.peers()?.inbox.take(timeout(timeout_ns))?;
        let Notification { worker_id, ref bytes, ref digests } = contents;
        let view = kvlift_notification {
            struct_size: size_of::<kvlift_notification>() as u32,
            reserved: 0,
            worker_id,
            data: bytes.as_ptr().cast(),
            size: bytes.len(),
            digests: digests.as_ptr().cast(),
            digest_count: digests.len(),
        };
        out.write(Box::into_raw(Box::new(Owned { view, _contents: contents })).cast())
    })
}

/// Gives a descriptor that is readable while a notification is waiting, for `poll` or `epoll`.
///
/// Ownership: the context's. Do not read or close it.
/// Threads: any; every call gives the same descriptor.
/// Errors: `KVLIFT_ERR_NIXL_UNAVAILABLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_get_notification_fd(
    context: *const kvlift_context,
    fd: *mut c_int,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) = unsafe { (borrow(context, "context")?, Out::new(fd, "fd")?) };
        out.write(context.0.engine.peers()?.inbox.event_fd.fd())
    })
}

/// Frees a notification, with its bytes and digests.
///
/// Ownership: takes `notification`. NULL is ignored.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_notification_release(notification: *mut kvlift_notification) {
    // SAFETY: the caller gives up what is the first field of an `Owned`.
    unsafe { release(notification.cast::<Owned>()) }
}
