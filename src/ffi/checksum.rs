use super::arguments::{Out, borrow, extensible, read_options};
use super::blocks::kvlift_blocks;
use super::options::{kvlift_stream, read_order};
use super::request::kvlift_request;
use super::status::{guard, kvlift_status};
use crate::checksum::Digest;
use crate::context::Context;
use crate::error::Result;
use crate::transfer::{self, Receiver, Request, Verification};
use std::ffi::c_char;
use std::sync::{Arc, mpsc};

/// The BLAKE3 hash of a block's selected bytes in logical order: by layer, role, token and head.
/// Equal contents give an equal digest in every layout and storage.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvlift_digest {
    pub bytes: [u8; 32],
}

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
        let (sender, receiver) = mpsc::channel();
        let collect = Box::new(move |digests: &[Digest]| drop(sender.send(digests.to_vec())));
        start(blocks, options, digests, collect, true)?.1.join()?;
        receiver.try_iter().for_each(|found| write_to(digests)(&found));
        Ok(())
    })
}

/// As `kvlift_checksum`, but it runs and ends as a transfer does, in a stream's order if it is given
/// one. `digests` is written when the request is seen to end; a block that could not be read gets zeros.
///
/// Ownership: the caller releases `*request`. `digests` must last until the request has ended.
/// Threads: as `kvlift_transfer`.
/// Errors: as `kvlift_transfer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_checksum_async(
    blocks: *const kvlift_blocks,
    options: *const kvlift_checksum_options,
    digests: *mut kvlift_digest,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: as above, until the request ends.
    guard(|| unsafe {
        let out = Out::new(request, "request")?;
        let (context, request, count) = start(blocks, options, digests, write_to(digests), false)?;
        context.resources.log_failure(&request);
        out.give(kvlift_request::new(request, context, count))
    })
}

/// The pointers are as the header's contract says, and nothing writes the blocks until the request ends.
unsafe fn start(
    blocks: *const kvlift_blocks,
    options: *const kvlift_checksum_options,
    digests: *mut kvlift_digest,
    receiver: Receiver,
    blocking: bool,
) -> Result<(Arc<Context>, Arc<Request>, usize)> {
    // SAFETY: the caller's contract is these calls'.
    unsafe {
        let ((context, blocks), given) =
            (kvlift_blocks::read(blocks, "blocks")?, read_options(options, "options")?);
        let count = blocks.selection.ids.len();
        if count > 0 {
            Out::new(digests, "digests")?;
        }
        let order = read_order(given.flags, given.stream)?;
        let verification = Verification { receiver: Some(receiver), ..Default::default() };
        Ok((
            context.clone(),
            transfer::checksum(
                &context.resources,
                &blocks,
                context.options(order),
                verification,
                blocking,
            )?,
            count,
        ))
    }
}

/// `target` has room for the digests whenever the result is called.
pub(super) unsafe fn write_to(target: *mut kvlift_digest) -> Receiver {
    let target = target as usize;
    Box::new(move |digests| {
        if !digests.is_empty() {
            // SAFETY: the caller vouches for the room, and a `kvlift_digest` is a `Digest`.
            unsafe {
                (target as *mut Digest).copy_from_nonoverlapping(digests.as_ptr(), digests.len())
            }
        }
    })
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
