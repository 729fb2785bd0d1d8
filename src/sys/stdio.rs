//! Keeps our descriptors off the numbers 0 to 2. If a pool's file got one, what the process or a library
//! prints would land in its blocks.

use std::fs::OpenOptions;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::OpenOptionsExt;

/// Fills each of them that is closed, for good. Reading or writing it still fails, and `exec` closes it.
pub fn occupy() {
    // SAFETY: the call only looks at the number.
    let closed = (0..=2).filter(|fd| unsafe { libc::fcntl(*fd, libc::F_GETFD) } < 0);
    for _ in closed {
        let filler = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open("/");
        let _ = filler.ok().filter(|filler| filler.as_raw_fd() <= 2).map(IntoRawFd::into_raw_fd);
    }
}
