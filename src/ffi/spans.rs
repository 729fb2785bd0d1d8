//! Copies that are given by their addresses.

use super::arguments::{Out, borrow, borrow_array};
use super::blocks::check_room;
use super::handles::{kvlift_context, kvlift_request};
use super::options::kvlift_stream;
use super::status::{guard, kvlift_status};
use crate::error::bail;
use crate::plan::Spans;
use crate::sys::cuda::Stream;
use crate::transfer::copy_spans;
use std::ffi::c_void;

/// The most spans in one call.
pub const KVLIFT_MAX_SPANS: usize = 16777216;

/// For each i below `count`, copies `sizes[i]` bytes from `sources[i]` to `destinations[i]`. It
/// replaces `cuMemcpyBatchAsync`, and so takes the destinations first, as that does.
///
/// Each range must lie within one device or pinned memory that the context has registered or
/// allocated, and whose handle or pool is still alive. The spans may go in different directions,
/// and one of size 0 is ignored. They are ordered on `stream` like `cudaMemcpyAsync`, but not among
/// themselves. If the request fails, every span is a bad block.
///
/// Ownership: the arrays are copied. The caller releases `*request`; `request` may be NULL.
/// Threads: any. Like a CUDA call, this may block while the stream's queue is full.
/// Errors: `KVLIFT_ERR_CUDA` may have changed bytes of the destinations. These change none:
/// - `KVLIFT_ERR_OUT_OF_RANGE` for a range outside such memory, or over `KVLIFT_MAX_SPANS` spans.
/// - `KVLIFT_ERR_OVERLAP` if an address is written twice, or both read and written. Two mappings
///   of the same bytes count as different addresses.
/// - `KVLIFT_ERR_UNSUPPORTED` for a stream under graph capture.
/// - `KVLIFT_ERR_CUDA_UNAVAILABLE` if there is no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_transfer_spans(
    context: *const kvlift_context,
    destinations: *const *mut c_void,
    sources: *const *const c_void,
    sizes: *const usize,
    count: usize,
    stream: kvlift_stream,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers and the stream, and stream order the bytes. An
    // address and a size are 64 bits wide.
    guard(|| unsafe {
        let context = &borrow(context, "context")?.0;
        if count > KVLIFT_MAX_SPANS {
            bail!(OutOfRange, "count is {count}, but the limit is {KVLIFT_MAX_SPANS}");
        }
        let spans = Spans {
            destinations: borrow_array(destinations.cast(), count, "destinations")?,
            sources: borrow_array(sources.cast(), count, "sources")?,
            sizes: borrow_array(sizes.cast(), count, "sizes")?,
        };
        let out = Out::optional(request, "request")?;
        check_room(count / 2, || format!("{count} spans"))?;
        let stream = Stream::from_raw(stream as usize);
        let submitted = copy_spans(&context.engine, &context.memories, spans, stream)?;
        out.map_or(Ok(()), |out| out.give(kvlift_request::new(submitted, context)))
    })
}
