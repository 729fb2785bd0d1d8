//! Digests as the caller gets them.

use crate::checksum::Digest;

/// The BLAKE3 hash of a block's selected bytes in logical order: by layer, role, token and head.
/// Equal contents give an equal digest in every layout and storage.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct kvlift_digest {
    pub bytes: [u8; 32],
}

/// `array` has room for the digests, or there are none.
pub(super) unsafe fn write_digests(array: *mut kvlift_digest, digests: &[Digest]) {
    if !digests.is_empty() {
        // SAFETY: the caller vouches for the room, and a digest needs no alignment.
        unsafe { array.cast::<Digest>().copy_from_nonoverlapping(digests.as_ptr(), digests.len()) }
    }
}
