//! Keeps our descriptors off the numbers 0 to 2. If a pool's file got one, what the process or a library
//! prints would land in its blocks.

use rustix::stdio::{stderr, stdin, stdout};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

/// A descriptor that only takes up a number. Reading or writing it fails, and `exec` closes it.
pub(super) fn open_placeholder() -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(libc::O_PATH).open("/")
}

/// Puts a placeholder, for good, on each of the three numbers that is closed.
pub fn occupy() {
    for standard in [stdin(), stdout(), stderr()] {
        let is_closed = rustix::io::fcntl_getfd(standard).is_err();
        // A new descriptor gets the lowest free number, unless another thread has just taken that.
        if is_closed
            && let Ok(placeholder) = open_placeholder()
            && placeholder.as_raw_fd() <= 2
        {
            std::mem::forget(placeholder);
        }
    }
}
