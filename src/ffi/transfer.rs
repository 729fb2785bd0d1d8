//! Starting transfers and fills.

use super::arguments::{Out, read_options};
use super::blocks::{Selected, kvlift_blocks};
use super::handles::kvlift_request;
use super::options::{kvlift_fill_options, kvlift_transfer_options, read_order};
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::plan::Blocks;
use crate::transfer::Operation;
use std::sync::Arc;

/// The source and the destination of a transfer, and the context that both belong to.
pub(super) struct Ends<'a> {
    context: &'a Arc<Context>,
    src: Blocks<'a>,
    dst: Blocks<'a>,
}

impl Ends<'_> {
    /// The pointers are as the header's contract says.
    pub(super) unsafe fn read(
        src: *const kvlift_blocks,
        dst: *const kvlift_blocks,
    ) -> Result<Self> {
        // SAFETY: the caller vouches for it.
        let src = unsafe { kvlift_blocks::read(src, "src") }?;
        // SAFETY: the caller vouches for it.
        let dst = unsafe { kvlift_blocks::read(dst, "dst") }?;
        if !Arc::ptr_eq(src.context, dst.context) {
            bail!(InvalidArgument, "dst.pool belongs to another context than src.pool");
        }
        Ok(Self { context: src.context, src: src.blocks, dst: dst.blocks })
    }

    /// Validates and plans the transfer. `options` is as the header's contract says.
    pub(super) unsafe fn plan(
        &self,
        options: *const kvlift_transfer_options,
    ) -> Result<Operation<'_>> {
        let context = self.context;
        let ends = [&self.src, &self.dst];
        // SAFETY: the caller vouches for the pointer, and for those inside the struct.
        unsafe {
            let given = read_options(options, "options")?;
            let options = given.parse(context.preferences)?;
            let count = ends[given.listed_end() as usize].selection.ids.len();
            let verification = given.verification(count)?;
            let announcement = given.announcement(count, context.worker_id)?;
            Operation::transfer(&context.engine, ends, options, verification, announcement)
        }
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
        let ends = Ends::read(src, dst)?;
        let operation = ends.plan(options)?;
        submit(ends.context, operation, request)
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
        let operation = Operation::fill(&context.engine, &blocks, pattern, context.options(order))?;
        submit(context, operation, request)
    })
}
