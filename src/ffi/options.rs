use super::arguments::{Constants, borrow_array, borrow_optional_array, constants, extensible};
use super::digests::{kvlift_digest, write_digests};
use super::preferences::kvlift_preferences;
use crate::checksum::Digest;
use crate::error::{Result, bail};
use crate::peer::{Announcement, Notification};
use crate::plan::{End, Pattern};
use crate::request::Verification;
use crate::stream::Order;
use crate::sync::Priority;
use crate::sys::cuda::Stream;
use std::ffi::c_void;

/// A `cudaStream_t` or `CUstream` of the context's GPU. 0 and `cudaStreamLegacy` are the legacy
/// default stream, even in code compiled for per-thread streams; `cudaStreamPerThread` is the
/// calling thread's.
pub type kvlift_stream = *mut c_void;

/// The options' `stream` is given. The work starts after what is queued there, and what is queued
/// later sees its result.
pub const KVLIFT_FLAG_STREAM: u32 = 1;
/// The options' `stream` is given, and the work starts after what is queued there. Later work on
/// the stream does not wait, so compute overlaps it. This overrides `KVLIFT_FLAG_STREAM`.
pub const KVLIFT_FLAG_START_AFTER: u32 = 2;

/// For transfers with a peer: hash each source block, and put the digests in the notification. One
/// is then sent even if the options have none.
pub const KVLIFT_FLAG_SEND_DIGESTS: u32 = 4;
/// For transfers: hash each source block, and keep the digests in the request, for
/// `kvlift_request_get_digests`. Unlike `digests_out`, that lets the caller give up on it at any time.
pub const KVLIFT_FLAG_KEEP_DIGESTS: u32 = 8;
/// For transfers: hash the destination's blocks in place of the source's. Every digest, given or
/// expected, and every index of a bad block then goes by the destination's `ids`. What is hashed is the
/// destination or a private copy on its way there, so the digests are of the bytes delivered.
pub const KVLIFT_FLAG_HASH_DESTINATION: u32 = 16;
/// For transfers with a peer: let NIXL write from pool to pool where the runs are long, which saves a copy.
/// That write can outlast a request that fails, so leave both the source and the destination of
/// `kvlift_request_get_unsettled_blocks` alone.
pub const KVLIFT_FLAG_PEER_IN_PLACE: u32 = 32;

/// Host threads, disk queues and staging serve a higher priority first, and equal ones in turn.
pub const KVLIFT_PRIORITY_NORMAL: i32 = 0;
pub const KVLIFT_PRIORITY_HIGH: i32 = 1;
pub const KVLIFT_PRIORITY_LOW: i32 = -1;

pub(super) const PRIORITIES: Constants<Priority> = constants! {
    KVLIFT_PRIORITY_LOW => Priority::Low,
    KVLIFT_PRIORITY_NORMAL => Priority::Normal,
    KVLIFT_PRIORITY_HIGH => Priority::High,
};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_transfer_options {
    pub struct_size: u32,
    /// `KVLIFT_FLAG_*`, or 0.
    pub flags: u32,
    /// With either flag. Without a stream, the transfer is ordered with no other work.
    pub stream: kvlift_stream,
    /// For this transfer alone; NULL gives the context's.
    pub preferences: *const kvlift_preferences,
    /// One of `KVLIFT_PRIORITY_*`.
    pub priority: i32,
    pub reserved: u32,
    /// NULL, or room for one digest a source block (see `KVLIFT_FLAG_HASH_DESTINATION`), which must last until the request ends, also past a
    /// timeout or its release. They are written when it is seen to end, which a stream's order does not
    /// promise, so `request` must be given. A block that did not arrive whole gets zeros.
    pub digests_out: *mut kvlift_digest,
    /// NULL, or one digest a source block, copied at submit. A block that does not match fails the
    /// request with `KVLIFT_ERR_DIGEST_MISMATCH`; see `kvlift_request_get_bad_blocks`.
    pub expected_digests: *const kvlift_digest,
    /// NULL, or bytes for the remote pool's owner, copied at submit. It gets them only after every block
    /// has arrived, and the request succeeds only once it has.
    pub notification: *const c_void,
    pub notification_size: usize,
    /// For each answer of a peer, in place of the context's.
    pub peer_timeout_ns: u64,
}
extensible!(kvlift_transfer_options, "KVLIFT_TRANSFER_OPTIONS_INIT");

/// Every byte is `value`.
pub const KVLIFT_FILL_CONSTANT: i32 = 0;
/// The byte that lies i bytes after its region's start is (block + layer + i) mod 256.
pub const KVLIFT_FILL_SEQUENCE: i32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_fill_options {
    pub struct_size: u32,
    /// `KVLIFT_FLAG_*`, or 0.
    pub flags: u32,
    /// As for a transfer.
    pub stream: kvlift_stream,
    /// One of `KVLIFT_FILL_*`.
    pub pattern: i32,
    /// 0 to 255 for `KVLIFT_FILL_CONSTANT`; otherwise 0.
    pub value: u32,
}
extensible!(kvlift_fill_options, "KVLIFT_FILL_OPTIONS_INIT");

/// `others` are the flags that the call knows besides. `stream` is a live stream if a flag says that it is given.
pub(super) unsafe fn read_order(flags: u32, others: u32, stream: kvlift_stream) -> Result<Order> {
    let known = KVLIFT_FLAG_STREAM | KVLIFT_FLAG_START_AFTER | others;
    if flags & !known != 0 {
        bail!(Unsupported, "options.flags is {flags:#x}, but this call knows only {known:#x}");
    }
    // SAFETY: the caller vouches for it.
    let given = || unsafe { Stream::from_raw(stream as usize) };
    match flags & !others {
        0 if stream.is_null() => Ok(Order::Unordered),
        0 => bail!(
            InvalidArgument,
            "options.stream is {stream:p}, but options.flags lacks KVLIFT_FLAG_STREAM"
        ),
        KVLIFT_FLAG_STREAM => Ok(Order::Within(given())),
        _ => Ok(Order::After(given())),
    }
}

impl kvlift_transfer_options {
    /// The end whose ids the digests and the bad blocks go by.
    pub(super) fn listed_end(&self) -> End {
        if self.flags & KVLIFT_FLAG_HASH_DESTINATION == 0 { End::Src } else { End::Dst }
    }

    /// Each array is NULL or has `count` digests, and `digests_out` lasts until the request ends.
    pub(super) unsafe fn verification(&self, count: usize) -> Result<Verification> {
        // SAFETY: the caller vouches for it.
        let expected =
            unsafe { borrow_optional_array(self.expected_digests, count, "expected_digests") }?;
        let array = self.digests_out as usize;
        // SAFETY: the caller vouches for it.
        let receiver = move |digests: &[Digest]| unsafe { write_digests(array as *mut _, digests) };
        Ok(Verification {
            end: self.listed_end(),
            expected: expected.map(|digests| digests.iter().map(|digest| digest.bytes).collect()),
            receiver: if array == 0 { None } else { Some(Box::new(receiver)) },
            keep: self.flags & KVLIFT_FLAG_KEEP_DIGESTS != 0,
        })
    }

    /// For a transfer of `count` blocks. `notification` is NULL or has `notification_size` bytes.
    pub(super) unsafe fn announcement(
        &self,
        count: usize,
        worker_id: u64,
    ) -> Result<Option<Announcement>> {
        let with_digests = self.flags & KVLIFT_FLAG_SEND_DIGESTS != 0;
        Notification::check_size(self.notification_size, if with_digests { count } else { 0 })?;
        // SAFETY: the caller vouches for it.
        let bytes = unsafe {
            borrow_array(self.notification.cast(), self.notification_size, "options.notification")
        }?;
        if !with_digests && self.notification.is_null() {
            return Ok(None);
        }
        let notification = Notification { worker_id, bytes: bytes.to_vec(), digests: Vec::new() };
        Ok(Some(Announcement { notification, with_digests }))
    }
}

impl kvlift_fill_options {
    pub(super) fn pattern(&self) -> Result<Pattern> {
        match (self.pattern, self.value) {
            (KVLIFT_FILL_CONSTANT, value @ 0..=255) => Ok(Pattern::Constant(value as u8)),
            (KVLIFT_FILL_CONSTANT, value) => {
                bail!(InvalidArgument, "options.value is {value}, but the limit is 255")
            }
            (KVLIFT_FILL_SEQUENCE, 0) => Ok(Pattern::Sequence),
            (KVLIFT_FILL_SEQUENCE, value) => {
                bail!(
                    InvalidArgument,
                    "options.value is {value}, but must be 0 with KVLIFT_FILL_SEQUENCE"
                )
            }
            (pattern, _) => bail!(
                InvalidArgument,
                "options.pattern is {pattern}, but must be KVLIFT_FILL_CONSTANT (0) or KVLIFT_FILL_SEQUENCE (1)"
            ),
        }
    }
}
