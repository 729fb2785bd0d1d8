//! Starting transfers and fills.

use super::arguments::{Out, borrow_array, read_options};
use super::blocks::{Selected, kvlift_blocks};
use super::copies::{Copies, KVLIFT_MAX_BATCH_COPIES, kvlift_copy};
use super::handles::kvlift_request;
use super::options::{kvlift_fill_options, kvlift_transfer_options, read_order};
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::transfer::Operation;
use std::sync::Arc;

/// `request` is NULL or writable, and the caller leaves the blocks alone until the work ends.
unsafe fn submit(
    context: &Arc<Context>,
    operation: Operation,
    request: *mut *mut kvlift_request,
) -> Result<()> {
    // SAFETY: the caller vouches for the pointer.
    let out = unsafe { Out::optional(request, "request") }?;
    let blocking = operation.is_blocking();
    if out.is_none() && operation.keeps_digests {
        bail!(InvalidArgument, "request is NULL, but options.flags has KVLIFT_FLAG_KEEP_DIGESTS");
    }
    if out.is_none() && !blocking && operation.options.verification.receiver.is_some() {
        bail!(
            InvalidArgument,
            "request is NULL, but only a request can say when options.digests_out is written"
        );
    }
    if out.is_none() && !blocking && operation.options.by_layer {
        bail!(InvalidArgument, "request is NULL, but options.flags has KVLIFT_FLAG_BY_LAYER");
    }
    // SAFETY: the caller leaves the blocks alone.
    let submitted = unsafe { operation.submit() }?;
    match out {
        Some(out) => out.give(kvlift_request::new(submitted, context)),
        None if blocking => submitted.handle.request.join(),
        None => Ok(()),
    }
}

/// Copies the bytes that `src` selects to those that `dst` selects. Both must select equal numbers
/// of layers, roles, tokens and heads, with cells of equal size. Their layouts and page sizes may
/// differ. Both pools must belong to the same context.
///
/// On a blocking route, the transfer has ended when this returns. Routes between system and device
/// memory are blocking, and so is every route with `force_blocking`; `kvlift_route` reports it. Any
/// other transfer may still be running. Until it ends, do not write `src` and do not touch `dst`,
/// except from later work on a stream that was given with `KVLIFT_FLAG_STREAM`.
///
/// If the transfer fails after it has started, the request holds the failure, even on a blocking
/// route. A stream that was waiting for the transfer continues, so check the request before you
/// trust what the stream computed. The destination of each bad block (see
/// `kvlift_request_get_bad_blocks`) holds its old bytes, zeros or parts of its own source. Once the
/// request has ended, it writes nothing more to this process's memory, unless it had
/// `KVLIFT_FLAG_PEER_IN_PLACE`: see `kvlift_request_get_unsettled_blocks`.
///
/// Ownership: the caller releases `*request`. `request` may be NULL: a blocking route then returns
/// its failure from this call, and any other route's failure reaches only the log callback and the
/// counters. The ids and `options` are copied; NULL `options` gives the defaults.
/// Threads: any. Like a CUDA call, this may block while the stream's queue is full.
/// Errors: after any error, nothing is in flight. `KVLIFT_ERR_CUDA` may have changed bytes of the
/// destination. These change none:
/// - `KVLIFT_ERR_OUT_OF_RANGE` for an id or range outside its pool.
/// - `KVLIFT_ERR_SHAPE_MISMATCH` if the two selections do not match.
/// - `KVLIFT_ERR_OVERLAP` if `dst` names a block twice, or overlaps `src`.
/// - `KVLIFT_ERR_UNSUPPORTED` for two remote pools, or a stream under graph capture.
/// - `KVLIFT_ERR_CUDA_UNAVAILABLE` for a stream with no driver.
/// - `KVLIFT_ERR_IO` for a file that is not open for the reading or writing that is needed.
/// - `KVLIFT_ERR_PEER` for a peer that is lost.
/// - `KVLIFT_ERR_BUSY` or `KVLIFT_ERR_OUT_OF_MEMORY` for lack of staging.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_transfer(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_transfer_options,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the comment above the blocks.
    guard(|| unsafe {
        let copies = Copies::one(src, dst, options)?;
        copies.with_operation(|context, operation| submit(context, operation, request))
    })
}

/// Makes several copies as one transfer, with one validation and one request. They may differ in
/// pools, geometry and route, and their pools all belong to one context. Copies on the same route
/// share staging and launches. They run in no particular order.
///
/// All that `kvlift_transfer` says holds for the batch as a whole. It is blocking if any copy's
/// route is. Digests and bad blocks are numbered through the copies' `ids`, taken end to end. A
/// notification goes to the one peer that the copies have, after all of them have arrived.
///
/// If staging runs short for one route after the copies on another have started, this call
/// succeeds. The request then fails, and lists the blocks that were left out as bad.
///
/// Ownership: as `kvlift_transfer`. `copies` is copied.
/// Threads: as `kvlift_transfer`.
/// Errors: as `kvlift_transfer`. A batch with one bad copy is refused whole, and the message names
/// the copy. Besides:
/// - `KVLIFT_ERR_OVERLAP` if a byte is written twice, or both read and written. Different layers,
///   roles, tokens or heads of one block are no overlap.
/// - `KVLIFT_ERR_OUT_OF_RANGE` unless `count` is from 1 to `KVLIFT_MAX_BATCH_COPIES`, or if the
///   sources or the destinations have more than `KVLIFT_MAX_BLOCK_COUNT` ids together.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_transfer_batch(
    copies: *const kvlift_copy,
    count: usize,
    options: *const kvlift_transfer_options,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and `kvlift_transfer`'s comment the
    // blocks.
    guard(|| unsafe {
        if !(1..=KVLIFT_MAX_BATCH_COPIES).contains(&count) {
            bail!(
                OutOfRange,
                "count is {count}, but a batch has from 1 to {KVLIFT_MAX_BATCH_COPIES} copies"
            );
        }
        let copies = Copies::batch(borrow_array(copies, count, "copies")?, options)?;
        copies.with_operation(|context, operation| submit(context, operation, request))
    })
}

/// Writes a pattern to the selected bytes of any pool that is not remote. The rules for streams,
/// requests and failures are those of `kvlift_transfer`.
///
/// Ownership: as `kvlift_transfer`. NULL `options` writes zeros.
/// Threads: as `kvlift_transfer`.
/// Errors: as `kvlift_transfer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_fill(
    blocks: *const kvlift_blocks,
    options: *const kvlift_fill_options,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and `kvlift_transfer`'s comment the
    // blocks.
    guard(|| unsafe {
        let Selected { context, blocks } = kvlift_blocks::read(blocks, "blocks")?;
        let given = read_options(options, "options")?;
        let order = read_order(given.flags, 0, given.stream)?;
        let pattern = given.pattern()?;
        let ends = [blocks.clone(), blocks];
        let operation = Operation::fill(&context.engine, &ends, pattern, context.options(order))?;
        submit(context, operation, request)
    })
}
