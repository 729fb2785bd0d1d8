//! A word of pinned memory through which a stream and a host thread signal each other.

use super::{Pinned, Queue, Timeline};
use crate::error::Result;
use crate::sys::shelf::Lease;
use std::sync::atomic::{AtomicU32, Ordering};

/// The word is never reset: each use waits for a higher value than the one before.
pub struct Flag {
    word: Pinned,
    uses: AtomicU32,
}

/// One use of a flag: raised once, by the host or by a stream.
pub struct Signal {
    flag: Lease<Flag>,
    value: u32,
}

impl Timeline {
    pub(super) fn signal(&self) -> Result<Signal> {
        let flag =
            self.flags.lease(|| Ok(Flag { word: self.slab.cut(4)?, uses: AtomicU32::new(0) }))?;
        let value = flag.uses.fetch_add(1, Ordering::Relaxed).wrapping_add(1);
        Ok(Signal { flag, value })
    }
}

impl Signal {
    fn word(&self) -> &AtomicU32 {
        // SAFETY: the flag owns this aligned word, which the host only ever accesses atomically.
        unsafe { AtomicU32::from_ptr(self.flag.word.address as *mut u32) }
    }

    pub fn raise(&self) {
        self.word().store(self.value, Ordering::Release);
    }

    pub fn is_raised(&self) -> bool {
        self.word().load(Ordering::Acquire) == self.value
    }

    /// # Safety
    /// `self` lives until the stream has passed this point.
    pub unsafe fn raise_on(&self, queue: &Queue) -> Result<()> {
        // SAFETY: the word is pinned for as long as `self` lives.
        unsafe { queue.current.write_word(queue.stream, self.flag.word.address, self.value) }
    }

    /// # Safety
    /// `self` lives until the stream has passed this point.
    pub unsafe fn await_on(&self, queue: &Queue) -> Result<()> {
        // SAFETY: the word is pinned for as long as `self` lives.
        unsafe { queue.current.wait_word(queue.stream, self.flag.word.address, self.value) }
    }
}
