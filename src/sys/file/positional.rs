//! `pread` and `pwrite` on an address. rustix takes slices, which may not cover a pool's memory while
//! another thread or process writes it.

use super::handle::Direction;
use std::os::fd::AsRawFd;
use std::{fs, io};

/// Makes one call, and returns how many bytes it moved.
///
/// # Safety
/// The `size` bytes at `address` are valid, and for a read nothing else uses them.
pub unsafe fn read_or_write_at(
    file: &fs::File,
    direction: Direction,
    offset: u64,
    address: u64,
    size: u64,
) -> io::Result<u64> {
    let fd = file.as_raw_fd();
    let memory = address as *mut libc::c_void;
    // SAFETY: the caller vouches for the memory.
    let moved = unsafe {
        match direction {
            Direction::Read => libc::pread(fd, memory, size as usize, offset as i64),
            Direction::Write => libc::pwrite(fd, memory, size as usize, offset as i64),
        }
    };
    u64::try_from(moved).map_err(|_| io::Error::last_os_error())
}
