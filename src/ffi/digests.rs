//! Where an operation's digests go: to the caller's array, to its request, or to both.

use crate::checksum::Digest;
use crate::transfer::Receiver;
use std::sync::{Arc, OnceLock};

/// Shared by the work, which sets it just before it ends, and by the request's handle.
pub(super) type Kept = Arc<OnceLock<Vec<Digest>>>;

/// `array` is NULL, or has room for the digests whenever the result is called.
pub(super) unsafe fn receiver(array: *mut Digest, kept: Option<Kept>) -> Option<Receiver> {
    let array = array as usize;
    (array != 0 || kept.is_some()).then(|| -> Receiver {
        Box::new(move |digests| {
            if array != 0 {
                // SAFETY: the caller vouches for the room, and a digest needs no alignment.
                unsafe {
                    (array as *mut Digest).copy_from_nonoverlapping(digests.as_ptr(), digests.len())
                }
            }
            if let Some(kept) = kept {
                kept.get_or_init(|| digests.to_vec());
            }
        })
    })
}
