use super::arguments::{Out, borrow, extensible, read_options};
use super::blocks::kvlift_blocks;
use super::digests::{kvlift_digest, write_digests};
use super::options::{kvlift_stream, read_order};
use super::request::kvlift_request;
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::Result;
use crate::plan::Blocks;
use crate::request::RequestHandle;
use crate::transfer::Operation;
use std::ffi::c_char;

/// The size of a digest in hexadecimal: 64 characters and a NUL.
pub const KVLIFT_DIGEST_HEX_SIZE: usize = 65;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_checksum_options {
    pub struct_size: u32,
    /// `KVLIFT_FLAG_*`, or 0.
    pub flags: u32,
    /// As for a transfer.
    pub stream: kvlift_stream,
}
extensible!(kvlift_checksum_options, "KVLIFT_CHECKSUM_OPTIONS_INIT");

/// Computes one digest for each of `blocks->count` blocks, and returns when all are done. A block
/// with no byte selected has the digest of no bytes. Nothing may write the blocks meanwhile.
///
/// Ownership: borrows everything; NULL `options` gives the defaults.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE`; `KVLIFT_ERR_IO`; `KVLIFT_ERR_CUDA`; `KVLIFT_ERR_UNSUPPORTED` for
/// a remote pool; for a stream, as `kvlift_transfer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_checksum(
    blocks: *const kvlift_blocks,
    options: *const kvlift_checksum_options,
    digests: *mut kvlift_digest,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers and the stream, `digests` has room for one a
    // block, and the comment above keeps writers away.
    guard(|| unsafe {
        let (context, blocks) = kvlift_blocks::read(blocks, "blocks")?;
        if !blocks.selection.ids.is_empty() {
            Out::new(digests, "digests")?;
        }
        let handle = start(context, &blocks, options, true)?;
        handle.request.join()?;
        write_digests(digests, handle.digests()?);
        Ok(())
    })
}

/// As `kvlift_checksum`, but it runs and ends as a transfer does, in a stream's order if it is given
/// one. The request keeps the digests, for `kvlift_request_get_digests`.
///
/// Ownership: the caller releases `*request`.
/// Threads: as `kvlift_transfer`.
/// Errors: as `kvlift_transfer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_checksum_async(
    blocks: *const kvlift_blocks,
    options: *const kvlift_checksum_options,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers and the stream, and `kvlift_checksum`'s comment
    // keeps writers away until the request ends.
    guard(|| unsafe {
        let out = Out::new(request, "request")?;
        let (context, blocks) = kvlift_blocks::read(blocks, "blocks")?;
        let inner = start(context, &blocks, options, false)?;
        out.give(kvlift_request { inner, context: context.clone() })
    })
}

/// `options` is as the header's contract says, and nothing writes the blocks until the request ends.
unsafe fn start(
    context: &Context,
    blocks: &Blocks,
    options: *const kvlift_checksum_options,
    blocking: bool,
) -> Result<RequestHandle> {
    // SAFETY: the caller's contract is these calls'.
    unsafe {
        let given = read_options(options, "options")?;
        let mut options = context.options(read_order(given.flags, 0, given.stream)?);
        options.preferences.force_blocking = blocking;
        Operation::checksum(&context.engine, blocks, options)?.submit()
    }
}

/// Prints a digest in lower-case hexadecimal, as `b3sum` does.
///
/// Ownership: `hex` is the caller's, with room for `KVLIFT_DIGEST_HEX_SIZE` characters.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_digest_to_hex(
    digest: *const kvlift_digest,
    hex: *mut c_char,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers, and the comment above the room.
        let (digest, out) = unsafe { (borrow(digest, "digest")?, Out::new(hex.cast(), "hex")?) };
        let mut text = [0u8; KVLIFT_DIGEST_HEX_SIZE];
        text[..64].copy_from_slice(blake3::Hash::from_bytes(digest.bytes).to_hex().as_bytes());
        out.write(text)
    })
}
