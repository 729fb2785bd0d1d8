//! Waiting for the layers of a transfer.

use super::arguments::{borrow, timeout};
use super::handles::kvlift_request;
use super::options::kvlift_stream;
use super::status::{guard, kvlift_status};
use crate::error::{Error, Result};
use crate::stream::Layers;
use crate::sys::cuda::Stream;

fn layers_of(handle: &kvlift_request) -> Result<&Layers> {
    let absent = "request has no layers to wait for: a transfer needs KVLIFT_FLAG_BY_LAYER";
    handle.layers.as_ref().ok_or_else(|| Error::Unsupported(absent.into()))
}

/// Waits up to `timeout_ns` for a layer of a transfer with `KVLIFT_FLAG_BY_LAYER` to arrive.
///
/// `layer` counts from each copy's first selected layer. Layer n has arrived once the first n + 1
/// selected layers of every copy are written, or never will be; of a copy with fewer, all of them.
/// A bad block releases no waiter early. Files and peers may deliver several layers at once. You
/// may read what has arrived, but do not write the selected bytes until the request ends.
///
/// `KVLIFT_OK` means that no block has been lost so far. With `expected_digests` and
/// `KVLIFT_FLAG_LAYER_DIGESTS`, it also means that the layers up to this one match their digests.
/// Digests of whole blocks are compared only at the end, so check the request too.
///
/// Ownership: borrows `request`.
/// Threads: several may wait on one request at once.
/// Errors: `KVLIFT_ERR_TIMEOUT` if the layer has not arrived. If it has, and the request has failed
/// or is sure to, that failure's status and message. `KVLIFT_ERR_OUT_OF_RANGE` if no copy selects
/// that many layers; `KVLIFT_ERR_UNSUPPORTED` if the transfer lacks the flag.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_request_wait_layer(
    request: *const kvlift_request,
    layer: u32,
    timeout_ns: u64,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer.
    guard(|| layers_of(unsafe { borrow(request, "request") }?)?.wait(layer, timeout(timeout_ns)))
}

/// Makes later work on `stream` wait for a layer to arrive, as `kvlift_request_wait_layer` defines
/// that, without blocking the calling thread. The stream also continues if a block is bad, so check
/// the request before you trust what the stream computed.
///
/// The exception of `kvlift_stream_wait_request` holds here too.
///
/// Ownership: borrows `request`, which may be released at once.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` if no copy selects that many layers; `KVLIFT_ERR_UNSUPPORTED`
/// if the transfer lacks `KVLIFT_FLAG_BY_LAYER`; and those of `kvlift_stream_wait_request`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_stream_wait_layer(
    stream: kvlift_stream,
    request: *const kvlift_request,
    layer: u32,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer and the stream.
    guard(|| unsafe {
        let handle = borrow(request, "request")?;
        let layers = layers_of(handle)?;
        layers.make_wait(
            handle.context.engine.scheduler()?,
            Stream::from_raw(stream as usize),
            layer,
        )
    })
}
