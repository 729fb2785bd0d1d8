//! One op as `pread` or `pwrite` calls, on the calling thread.

use super::batch::Op;
use crate::sys::file::Direction;
use rustix::io::Errno;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::{fs, slice};

pub fn early_end() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the file ends early")
}

/// Resumes after short reads and writes. On an error, `op` is what is left of it.
///
/// # Safety
/// The op's memory is valid, and for a read nothing else uses it.
pub unsafe fn run_whole(
    descriptor: &fs::File,
    direction: Direction,
    op: &mut Op,
) -> io::Result<()> {
    while op.size > 0 {
        // SAFETY: the caller's contract is this call's.
        match unsafe { run_once(descriptor, direction, op) } {
            Ok(0) if direction == Direction::Read => return Err(early_end()),
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(moved) => op.advance(moved as u64),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Returns how many bytes were moved. Safety is as for `run_whole`.
unsafe fn run_once(descriptor: &fs::File, direction: Direction, op: &Op) -> Result<usize, Errno> {
    let size = op.size as usize;
    match direction {
        Direction::Read => {
            // SAFETY: the caller vouches for the memory, and that nothing else uses it.
            let room =
                unsafe { slice::from_raw_parts_mut(op.address as *mut MaybeUninit<u8>, size) };
            let (filled, _) = rustix::io::pread(descriptor, room, op.offset)?;
            Ok(filled.len())
        }
        Direction::Write => {
            // SAFETY: the caller vouches for the memory, which only the kernel reads.
            let bytes = unsafe { slice::from_raw_parts(op.address as *const u8, size) };
            rustix::io::pwrite(descriptor, bytes, op.offset)
        }
    }
}
