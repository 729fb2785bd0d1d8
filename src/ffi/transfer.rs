use super::arguments::{Out, check_reserved, read_options};
use super::blocks::kvlift_blocks;
use super::options::{
    KVLIFT_FLAG_HASH_DESTINATION, KVLIFT_FLAG_KEEP_DIGESTS, KVLIFT_FLAG_PEER_IN_PLACE,
    KVLIFT_FLAG_SEND_DIGESTS, PRIORITIES, kvlift_fill_options, kvlift_transfer_options, read_order,
};
use super::preferences::kvlift_preferences;
use super::request::{kvlift_request, timeout};
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::transfer::{Operation, Options};
use std::sync::Arc;

/// Validates and plans a transfer, for `then`. The pointers are as the header's contract says.
pub(super) unsafe fn with_transfer(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_transfer_options,
    then: impl FnOnce(&Arc<Context>, Operation) -> Result<()>,
) -> Result<()> {
    // SAFETY: the caller vouches for the pointers, and for those inside the structs.
    unsafe {
        let ((context, src), (dst_context, dst)) =
            (kvlift_blocks::read(src, "src")?, kvlift_blocks::read(dst, "dst")?);
        if !Arc::ptr_eq(context, dst_context) {
            bail!(InvalidArgument, "dst.pool belongs to another context than src.pool");
        }
        let given = read_options(options, "options")?;
        check_reserved(given.reserved, "options")?;
        let options = Options {
            order: read_order(
                given.flags,
                KVLIFT_FLAG_SEND_DIGESTS
                    | KVLIFT_FLAG_KEEP_DIGESTS
                    | KVLIFT_FLAG_HASH_DESTINATION
                    | KVLIFT_FLAG_PEER_IN_PLACE,
                given.stream,
            )?,
            timeout: (given.peer_timeout_ns != 0).then(|| timeout(given.peer_timeout_ns)),
            peer_in_place: given.flags & KVLIFT_FLAG_PEER_IN_PLACE != 0,
            priority: PRIORITIES.parse(given.priority, "options.priority")?,
            preferences: kvlift_preferences::read_or(given.preferences, context.preferences)?,
        };
        let ends = [&src, &dst];
        let count = ends[given.listed_end() as usize].selection.ids.len();
        let verification = given.verification(count)?;
        let announcement = given.announcement(count, context.worker_id)?;
        then(
            context,
            Operation::transfer(&context.engine, ends, options, verification, announcement)?,
        )
    }
}

/// `request` is NULL or writable, and the caller leaves the blocks alone until the work ends.
unsafe fn submit(
    context: &Arc<Context>,
    operation: Operation,
    request: *mut *mut kvlift_request,
) -> Result<()> {
    // SAFETY: the caller vouches for the pointer.
    let out = unsafe { Out::optional(request, "request") }?;
    let blocking = operation.route().blocking;
    if out.is_none() && operation.keeps_digests() {
        bail!(InvalidArgument, "request is NULL, but options.flags has KVLIFT_FLAG_KEEP_DIGESTS");
    }
    if out.is_none() && !blocking && operation.verification().receiver.is_some() {
        bail!(
            InvalidArgument,
            "request is NULL, but only a request can say when options.digests_out is written"
        );
    }
    // SAFETY: the caller leaves the blocks alone.
    let inner = unsafe { operation.submit() }?;
    match out {
        Some(out) => out.give(kvlift_request { inner, context: context.clone() }),
        None if blocking => inner.request.join(),
        None => Ok(()),
    }
}

/// Copies `src` to `dst`, which select equally many layers, roles, tokens and heads, of equal size.
///
/// Between system and device memory, or with `force_blocking`, the transfer has ended when this
/// returns. Otherwise it may go on: until it ends, do not write `src` or touch `dst`, except from
/// later work on a stream given with `KVLIFT_FLAG_STREAM`. A failure once bytes are moving is the
/// request's, also on a blocking route: it lets the stream go on. Its bad blocks then hold their old
/// bytes, zeros or parts of their own source, and it writes no more to this process's memory.
///
/// Ownership: the caller releases `*request`. With a NULL `request`, a blocking route returns its
/// failure, and any other's reaches only the log callback and the counters. The ids and `options`
/// are copied; NULL `options` gives the defaults.
/// Threads: any. As in CUDA, this may block while the stream's queue is full.
/// Errors: `KVLIFT_ERR_PEER` for a peer that is lost; `KVLIFT_ERR_UNSUPPORTED` for two remote pools;
/// `KVLIFT_ERR_OUT_OF_RANGE`; `KVLIFT_ERR_SHAPE_MISMATCH`; `KVLIFT_ERR_OVERLAP` if `dst`
/// names a block twice or overlaps `src`; `KVLIFT_ERR_UNSUPPORTED` for a stream under graph capture;
/// `KVLIFT_ERR_CUDA_UNAVAILABLE` for a stream with no driver; `KVLIFT_ERR_IO` for a file that is
/// not open that way; `KVLIFT_ERR_BUSY` or `KVLIFT_ERR_OUT_OF_MEMORY` for lack of staging. None of
/// those changes a byte. `KVLIFT_ERR_CUDA` may. After any error nothing is in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_transfer(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_transfer_options,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the comment above the blocks.
    guard(|| unsafe {
        with_transfer(src, dst, options, |context, operation| submit(context, operation, request))
    })
}

/// Writes a pattern to the selected bytes. It runs and ends as a transfer does, on any local storage.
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
    // SAFETY: the header's contract covers the pointers, and `kvlift_transfer`'s the blocks.
    guard(|| unsafe {
        let ((context, blocks), given) =
            (kvlift_blocks::read(blocks, "blocks")?, read_options(options, "options")?);
        let options = context.options(read_order(given.flags, 0, given.stream)?);
        submit(
            context,
            Operation::fill(&context.engine, &blocks, given.pattern()?, options)?,
            request,
        )
    })
}
