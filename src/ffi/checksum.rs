//! Computing digests without a transfer, and printing them.

use super::arguments::{Out, borrow, extensible, read_options};
use super::blocks::{Selected, kvlift_blocks};
use super::digests::{kvlift_digest, write_digests};
use super::handles::kvlift_request;
use super::options::{
    KVLIFT_FLAG_LAYER_DIGESTS, count_digests, digest_scope, kvlift_stream, read_order,
};
use super::status::{guard, kvlift_status};
use crate::error::Result;
use crate::transfer::{Operation, Submitted};
use std::ffi::c_char;

/// The size of a digest in hexadecimal: 64 characters and a NUL.
pub const KVLIFT_DIGEST_HEX_SIZE: usize = 65;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_checksum_options {
    pub struct_size: u32,
    /// Any of `KVLIFT_FLAG_STREAM`, `KVLIFT_FLAG_START_AFTER` and `KVLIFT_FLAG_LAYER_DIGESTS`.
    pub flags: u32,
    /// The stream that `flags` refers to. It must be NULL if `flags` refers to none.
    pub stream: kvlift_stream,
}
extensible!(kvlift_checksum_options, "KVLIFT_CHECKSUM_OPTIONS_INIT");

/// Computes the digest of each of the `blocks->count` blocks, and returns when all are done. A
/// block with no selected bytes gets the hash of an empty input. Nothing may write the blocks
/// meanwhile.
///
/// Ownership: `digests` is the caller's, with room for `blocks->count` digests, or with
/// `KVLIFT_FLAG_LAYER_DIGESTS` for that many times the selected layers. Borrows the rest; NULL
/// `options` gives the defaults.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for an id or range outside the pool; `KVLIFT_ERR_IO` if a file
/// cannot be read; `KVLIFT_ERR_CUDA`; `KVLIFT_ERR_UNSUPPORTED` for a remote pool. With a stream,
/// also those that `kvlift_transfer` gives for one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_checksum(
    blocks: *const kvlift_blocks,
    options: *const kvlift_checksum_options,
    digests: *mut kvlift_digest,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers and the stream. The comment above demands
    // room in `digests`, and that nothing writes the blocks.
    guard(|| unsafe {
        let selected = kvlift_blocks::read(blocks, "blocks")?;
        if !selected.blocks.selection.ids.is_empty() {
            Out::new(digests, "digests")?;
        }
        let handle = start(&selected, options, true)?.handle;
        handle.request.join()?;
        write_digests(digests, handle.digests()?);
        Ok(())
    })
}

/// As `kvlift_checksum`, but gives a request instead of waiting. Like a transfer, the work can be
/// ordered with a stream. Once the request has ended, read the digests with
/// `kvlift_request_get_digests`.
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
    // SAFETY: the header's contract covers the pointers and the stream, and `kvlift_checksum`'s
    // comment demands that nothing writes the blocks until the request ends.
    guard(|| unsafe {
        let out = Out::new(request, "request")?;
        let selected = kvlift_blocks::read(blocks, "blocks")?;
        let submitted = start(&selected, options, false)?;
        out.give(kvlift_request::new(submitted, selected.context))
    })
}

/// `options` is as the header's contract says, and nothing writes the blocks until the request
/// ends.
unsafe fn start(
    Selected { context, blocks }: &Selected,
    options: *const kvlift_checksum_options,
    blocking: bool,
) -> Result<Submitted> {
    // SAFETY: the caller's contract is these calls'.
    unsafe {
        let given = read_options(options, "options")?;
        let order = read_order(given.flags, KVLIFT_FLAG_LAYER_DIGESTS, given.stream)?;
        let mut options = context.options(order);
        options.preferences.force_blocking = blocking;
        options.verification.scope = digest_scope(given.flags);
        count_digests(options.verification.scope, [blocks].into_iter())?;
        Operation::checksum(&context.engine, &[blocks.clone(), blocks.clone()], options)?.submit()
    }
}

/// Writes a digest to `hex` as a string of lower-case hexadecimal, the form that `b3sum` prints.
///
/// Ownership: `hex` is the caller's, with room for `KVLIFT_DIGEST_HEX_SIZE` characters.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_digest_to_hex(
    digest: *const kvlift_digest,
    hex: *mut c_char,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the comment above the size of `hex`.
    guard(|| unsafe {
        let digest = borrow(digest, "digest")?;
        let out = Out::new(hex.cast(), "hex")?;
        let mut text = [0u8; KVLIFT_DIGEST_HEX_SIZE];
        text[..64].copy_from_slice(blake3::Hash::from_bytes(digest.bytes).to_hex().as_bytes());
        out.write(text)
    })
}
