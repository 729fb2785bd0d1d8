use super::arguments::{Out, extensible, read_options};
use super::blocks::kvlift_blocks;
use super::preferences::kvlift_preferences;
use super::request::kvlift_request;
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::sys::cuda::Stream;
use crate::transfer::plan::Pattern;
use crate::transfer::{Operation, Options};
use std::ffi::c_void;
use std::sync::Arc;

/// A `cudaStream_t` or `CUstream` of the context's GPU. 0 and `cudaStreamLegacy` are the legacy
/// default stream, even in code compiled for per-thread streams; `cudaStreamPerThread` is the
/// calling thread's.
pub type kvlift_stream = *mut c_void;

/// The options' `stream` is given. The work starts after what is queued there, and what is queued
/// later sees its result.
pub const KVLIFT_FLAG_STREAM: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_transfer_options {
    pub struct_size: u32,
    /// `KVLIFT_FLAG_*`, or 0.
    pub flags: u32,
    /// With `KVLIFT_FLAG_STREAM`. Without a stream, the transfer is ordered with no other work.
    pub stream: kvlift_stream,
    /// For this transfer alone; NULL gives the context's.
    pub preferences: *const kvlift_preferences,
}
extensible!(kvlift_transfer_options, "KVLIFT_TRANSFER_OPTIONS_INIT");

/// Every byte is `value`.
pub const KVLIFT_FILL_CONSTANT: i32 = 0;
/// Byte i of a region is (block + layer + i) mod 256.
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

/// `stream` is a live stream if the flag says that it is given.
pub(super) unsafe fn read_stream(flags: u32, stream: kvlift_stream) -> Result<Option<Stream>> {
    match flags {
        // SAFETY: the caller vouches for it.
        KVLIFT_FLAG_STREAM => Ok(Some(unsafe { Stream::from_raw(stream as usize) })),
        0 if stream.is_null() => Ok(None),
        0 => bail!(
            InvalidArgument,
            "options.stream is {stream:p}, but options.flags lacks KVLIFT_FLAG_STREAM"
        ),
        _ => bail!(
            Unsupported,
            "options.flags is {flags:#x}, but the only flag is KVLIFT_FLAG_STREAM (0x1)"
        ),
    }
}

/// Validates and plans a transfer. The pointers are as the header's contract says.
pub(super) unsafe fn read_transfer<'a>(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_transfer_options,
) -> Result<(&'a Arc<Context>, Operation<'a>)> {
    // SAFETY: the caller vouches for the pointers, and for those inside the structs.
    unsafe {
        let ((context, src), (dst_context, dst)) =
            (kvlift_blocks::read(src, "src")?, kvlift_blocks::read(dst, "dst")?);
        if !Arc::ptr_eq(context, dst_context) {
            bail!(InvalidArgument, "dst.pool belongs to another context than src.pool");
        }
        let options = read_options(options, "options")?;
        let options = Options {
            stream: read_stream(options.flags, options.stream)?,
            preferences: kvlift_preferences::read_or(options.preferences, context.preferences)?,
        };
        Ok((context, Operation::transfer(&context.resources, &src, &dst, options)?))
    }
}

/// `request` is NULL or writable, and the caller leaves the blocks alone until the work ends.
unsafe fn submit(
    context: &Arc<Context>,
    operation: Operation,
    request: *mut *mut kvlift_request,
) -> Result<()> {
    // SAFETY: the caller vouches for the pointer.
    let out = (!request.is_null()).then(|| unsafe { Out::new(request, "request") }).transpose()?;
    // SAFETY: the caller leaves the blocks alone.
    let request = unsafe { operation.submit() }?;
    out.map_or(Ok(()), |out| out.give(kvlift_request { request, context: context.clone() }))
}

/// Copies `src` to `dst`, which select equally many layers, roles, tokens and heads, of equal size.
///
/// Between system and device memory, or with `force_blocking`, the transfer has ended when this
/// returns. Otherwise it may go on: until it ends, do not write `src` or touch `dst`, except from
/// later work on the same stream. A transfer that fails leaves `dst` unspecified.
///
/// Ownership: the caller releases `*request`. With a NULL `request`, a later failure reaches only
/// the log callback. The ids and `options` are copied; NULL `options` gives the defaults.
/// Threads: any. As in CUDA, this may block while the stream's queue is full.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE`; `KVLIFT_ERR_SHAPE_MISMATCH`; `KVLIFT_ERR_OVERLAP` if `dst`
/// names a block twice or overlaps `src`; `KVLIFT_ERR_UNSUPPORTED` for a stream under graph capture;
/// `KVLIFT_ERR_CUDA_UNAVAILABLE` for a stream with no driver. None of those changes a byte.
/// `KVLIFT_ERR_CUDA` may. After any error nothing is in flight.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_transfer(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_transfer_options,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the comment above the blocks.
    guard(|| unsafe {
        let (context, operation) = read_transfer(src, dst, options)?;
        submit(context, operation, request)
    })
}

/// Writes a pattern to the selected bytes. It runs and ends as a transfer does, on any storage.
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
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let ((context, blocks), options) =
            unsafe { (kvlift_blocks::read(blocks, "blocks")?, read_options(options, "options")?) };
        // SAFETY: the header's contract covers the stream.
        let (pattern, stream) =
            (options.pattern()?, unsafe { read_stream(options.flags, options.stream) }?);
        let options = Options { stream, preferences: context.preferences };
        // SAFETY: the header's contract covers the pointer, and `kvlift_transfer`'s the blocks.
        unsafe {
            submit(
                context,
                Operation::fill(&context.resources, &blocks, pattern, options)?,
                request,
            )
        }
    })
}

impl kvlift_fill_options {
    fn pattern(&self) -> Result<Pattern> {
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
