//! A word of pinned memory through which a stream and a host thread signal each other.

use super::queue::Queue;
use super::slab::{Pinned, Slab};
use crate::error::Result;
use crate::primitives::atomic::{AtomicU32, Ordering};
use crate::sync::Lease;

/// The word is never reset: each use counts on from where the one before could have got to.
pub struct Flag {
    word: Pinned,
    used: AtomicU32,
}

/// One use of a flag: a count that either the host or a stream raises, and the other waits for.
pub struct Signal {
    flag: Lease<Flag>,
    zero: u32,
}

impl Flag {
    pub fn new(slab: &Slab) -> Result<Self> {
        Ok(Self { word: slab.cut(4)?, used: AtomicU32::new(0) })
    }
}

impl Signal {
    /// It counts from 1 to `last`.
    pub fn new(flag: Lease<Flag>, last: u32) -> Self {
        let zero = flag.used.fetch_add(last, Ordering::Relaxed);
        let signal = Self { flag, zero };
        // The last use may have stopped short, and the comparison wraps if the word falls far behind.
        signal.raise(0);
        signal
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: the flag owns this aligned word, which the host only ever accesses atomically.
        unsafe { AtomicU32::from_ptr(self.flag.word.address as *mut u32) }
    }

    /// For a kernel that raises it.
    pub fn address(&self) -> u64 {
        self.flag.word.address
    }

    /// What the word holds at that count.
    pub fn value_of(&self, count: u32) -> u32 {
        self.zero.wrapping_add(count)
    }

    pub fn raise(&self, count: u32) {
        self.word().store(self.value_of(count), Ordering::Release);
    }

    pub fn has_reached(&self, count: u32) -> bool {
        self.word().load(Ordering::Acquire).wrapping_sub(self.zero) >= count
    }

    /// # Safety
    /// `self` lives until the stream has passed this point.
    pub unsafe fn raise_on(&self, queue: &Queue, count: u32) -> Result<()> {
        // SAFETY: the word is pinned for as long as `self` lives.
        unsafe { queue.current.write_word(queue.stream, self.address(), self.value_of(count)) }
    }

    /// # Safety
    /// `self` lives until the stream has passed this point.
    pub unsafe fn await_on(&self, queue: &Queue, count: u32) -> Result<()> {
        // SAFETY: the word is pinned for as long as `self` lives.
        unsafe { queue.current.wait_word(queue.stream, self.address(), self.value_of(count)) }
    }
}
