//! Notices that a file was truncated, even if it has grown again since, and without writing to it.
//!
//! A canary is a private copy of one page of the file, with a marker in it. When a file is cut to
//! end at or before a page's start, the kernel discards such copies, and the marker with them.
//! Only the kernel touches the page, so a file that is too short gives an error and not SIGBUS.

use super::handle::File;
use crate::error::{Error, Result};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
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
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        let offset = byte / page * page;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let fd = file.descriptor(false);
        // SAFETY: a new private mapping at an address of the kernel's choice affects nothing else.
        let address = unsafe {
            libc::mmap(ptr::null_mut(), 1, protection, libc::MAP_PRIVATE, fd, offset as i64)
        };
        if address == libc::MAP_FAILED {
            let error = io::Error::last_os_error();
            let is_exhausted = error.kind() == io::ErrorKind::OutOfMemory;
            return if is_exhausted { Err(failed(error)) } else { Ok(None) };
        }
        let canary = Self { address: address.expose_provenance(), offset };
        // SAFETY: the range is the mapping just made. The advice keeps its neighbours from being read.
        unsafe { libc::madvise(address, 1, libc::MADV_RANDOM) };
        canary.mark().map_err(failed)?;
        // A page that the file has, but that cannot be marked, would look like a truncation for good.
        Ok((canary.is_intact() || file.size()? <= offset).then_some(canary))
    }

    /// Has the kernel write the marker, as the value of a counter.
    fn mark(&self) -> io::Result<()> {
        // SAFETY: the new descriptor belongs to nothing else, and the read fills 8 bytes of our page.
        unsafe {
            let counter = match libc::eventfd(MARKER, libc::EFD_CLOEXEC) {
                -1 => return Err(io::Error::last_os_error()),
                fd => OwnedFd::from_raw_fd(fd),
            };
            libc::read(counter.as_raw_fd(), self.pointer(), 8);
        }
        Ok(())
    }

    pub fn is_intact(&self) -> bool {
        let compare = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
        let word = self.pointer();
        // SAFETY: with no waiter to wake or move, the call only compares the word with the marker.
        unsafe { libc::syscall(libc::SYS_futex, word, compare, 0, 0usize, word, MARKER) == 0 }
    }

    fn pointer(&self) -> *mut libc::c_void {
        ptr::with_exposed_provenance_mut(self.address)
    }
}

impl Drop for Canary {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing refers to it.
        unsafe { libc::munmap(self.pointer(), 1) };
    }
}
