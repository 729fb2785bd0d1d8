//! Host memory, of which the checks use single words.

use crate::error::{Result, bail};
use std::sync::atomic::{AtomicU32, Ordering};

pub const SMALL_PAGE: u64 = 4096;
/// A larger request gets this much, which is enough for every check's flags.
const MOST_BYTES: u64 = 4096;

/// It is never freed, so that a protocol that is broken fails a check and does no worse.
pub struct Mapping(&'static [AtomicU32]);

impl Mapping {
    /// As the real one does, this refuses a size of 0.
    pub fn new(size: u64, _alignment: u64, _numa_node: Option<u32>) -> Result<Self> {
        if size == 0 {
            bail!(OutOfMemory, "an empty mapping");
        }
        Ok(Self(Vec::leak((0..size.min(MOST_BYTES) / 4).map(|_| AtomicU32::new(0)).collect())))
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr() as u64
    }

    pub fn size(&self) -> u64 {
        size_of_val(self.0) as u64
    }
}

fn word(address: u64) -> &'static AtomicU32 {
    // SAFETY: every address in the checks is of a word in a `Mapping`, and none is ever freed.
    unsafe { AtomicU32::from_ptr(address as *mut u32) }
}

pub fn read(address: u64) -> u32 {
    word(address).load(Ordering::SeqCst)
}

pub fn write(address: u64, value: u32) {
    word(address).store(value, Ordering::SeqCst);
}
