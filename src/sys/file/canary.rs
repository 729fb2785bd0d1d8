//! Notices that a file was truncated, even if it has grown again since, and without writing to it.
//!
//! A canary is a private copy of one page of the file, with a marker in it. When a file is truncated to
//! end at or before a page's start, the kernel discards such copies, and the marker with them.
//! Only the kernel touches the page, so a file that is too short gives an error and not SIGBUS.
//! That is also why two calls use libc: rustix would need a reference to the page.

use super::handle::File;
use crate::error::{Error, Result};
use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap, munmap};
use std::ffi::c_void;
use std::os::fd::AsRawFd;
use std::ptr;

/// Any number that a page is unlikely to start with.
const MARKER: u32 = 0xb74c_e15d;

pub struct Canary {
    address: usize,
    /// Of its page in the file.
    pub offset: u64,
}

impl Canary {
    /// On the page that has this byte. `None` if the file cannot be mapped.
    pub fn new(file: &File, byte: u64) -> Result<Option<Self>> {
        let failed = |error| Error::Io(format!("could not watch {}: {error}", file.name));
        let page = rustix::param::page_size() as u64;
        let offset = byte / page * page;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new private mapping at an address of the kernel's choice affects nothing else.
        let mapped = unsafe {
            mmap(ptr::null_mut(), 1, protection, MapFlags::PRIVATE, &file.buffered, offset)
        };
        let address = match mapped {
            Ok(address) => address,
            Err(Errno::NOMEM) => return Err(failed(Errno::NOMEM)),
            Err(_) => return Ok(None),
        };
        let canary = Self { address: address.expose_provenance(), offset };
        // SAFETY: the range is the mapping just made. The advice keeps its neighbours from being read.
        let _ = unsafe { madvise(address, 1, Advice::Random) };
        canary.mark().map_err(failed)?;
        // A page that the file has, but that cannot be marked, would look like a truncation for good.
        if !canary.is_intact() && file.size()? > offset {
            return Ok(None);
        }
        Ok(Some(canary))
    }

    /// Has the kernel write the marker, as the value of a counter.
    fn mark(&self) -> rustix::io::Result<()> {
        let counter = eventfd(MARKER, EventfdFlags::CLOEXEC)?;
        // SAFETY: the read fills 8 bytes of our page, or fails if the file no longer has that.
        unsafe { libc::read(counter.as_raw_fd(), self.pointer(), 8) };
        Ok(())
    }

    pub fn is_intact(&self) -> bool {
        let compare = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
        let word = self.pointer();
        // SAFETY: with no waiter to wake or move, the call only compares the word with the marker.
        unsafe { libc::syscall(libc::SYS_futex, word, compare, 0, 0usize, word, MARKER) == 0 }
    }

    fn pointer(&self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing refers to it.
        let _ = unsafe { munmap(self.pointer(), 1) };
    }
}
