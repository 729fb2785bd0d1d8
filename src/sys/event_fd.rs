//! A descriptor that becomes readable when it is raised: an eventfd.

use crate::error::{Result, bail};
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

pub struct EventFd(OwnedFd);

impl EventFd {
    pub fn new() -> Result<Self> {
        // SAFETY: `eventfd` has no preconditions.
        let fd = unsafe { libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK) };
        if fd < 0 {
            bail!(System, "could not make an eventfd: {}", io::Error::last_os_error());
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    pub fn raise(&self) {
        // SAFETY: the descriptor is ours. This fails only if the count is full, and so raised.
        unsafe { libc::eventfd_write(self.fd(), 1) };
    }

    pub fn lower(&self) {
        // SAFETY: the descriptor is ours. This fails only if it was not raised.
        unsafe { libc::eventfd_read(self.fd(), &mut 0) };
    }
}
