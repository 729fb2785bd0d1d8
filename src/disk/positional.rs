//! One op as `pread` or `pwrite` calls, on the calling thread.

use super::batch::Op;
use crate::sys::file::{Direction, read_or_write_at};
use std::fs;
use std::io::{self, ErrorKind};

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
        match unsafe { read_or_write_at(descriptor, direction, op.offset, op.address, op.size) } {
            Ok(0) if direction == Direction::Read => return Err(early_end()),
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(moved) => op.advance(moved),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
