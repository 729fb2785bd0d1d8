//! One read or write of any size and alignment, on the calling thread. Every error that a request
//! reports comes from here: the ring passes on whatever it could not finish.

use super::locks::Lock;
use super::{Alignment, Batch, Direction, Op};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

/// The most that passes through a temporary buffer at a time.
const BOUNCE_BYTES: u64 = 1 << 20;

/// On an error, `op` is what is left of it.
///
/// # Safety
/// The op's memory is valid, and for a read nothing else uses it.
pub unsafe fn run(batch: &Batch, op: &mut Op) -> io::Result<()> {
    let mut within = Op { size: op.size.min(batch.end.saturating_sub(op.offset)), ..*op };
    // SAFETY: the caller's contract covers this part of the op.
    let moved = unsafe { run_within(batch, &mut within) };
    op.advance(within.offset - op.offset);
    moved.and_then(|()| if op.size > 0 { Err(early_end()) } else { Ok(()) })
}

/// As `run`, for an op that does not pass the batch's end.
unsafe fn run_within(batch: &Batch, op: &mut Op) -> io::Result<()> {
    let Batch { ref file, direct, direction, .. } = *batch;
    if let Some((descriptor, alignment)) = file.direct.as_ref().filter(|_| direct) {
        // SAFETY: the caller's contract is this call's.
        match unsafe { run_direct(descriptor, file.identity.1, *alignment, direction, op) } {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => return Err(error),
            // The file system refuses this op, or the op was cut short within a
            // sector. The page cache takes anything, and gives the true reason if there is one.
            Err(error) if matches!(error.raw_os_error(), None | Some(libc::EINVAL)) => {}
            result => return result,
        }
    }
    // SAFETY: the caller's contract is this call's.
    unsafe { run_whole(&file.buffered, direction, op) }
}

fn early_end() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the file ends early")
}

/// Resumes after short reads and writes. Safety is as for `run`.
unsafe fn run_whole(descriptor: &fs::File, direction: Direction, op: &mut Op) -> io::Result<()> {
    while op.size > 0 {
        let (fd, size, offset) = (descriptor.as_raw_fd(), op.size as usize, op.offset as i64);
        // SAFETY: the caller vouches for the memory.
        let moved = unsafe {
            match direction {
                Direction::Read => libc::pread(fd, op.address as *mut _, size, offset),
                Direction::Write => libc::pwrite(fd, op.address as *const _, size, offset),
            }
        };
        match moved {
            1.. => op.advance(moved as u64),
            0 if direction == Direction::Read => return Err(early_end()),
            0 => return Err(ErrorKind::WriteZero.into()),
            _ => Some(io::Error::last_os_error())
                .filter(|error| error.kind() != ErrorKind::Interrupted)
                .map_or(Ok(()), Err)?,
        }
    }
    Ok(())
}

/// Safety is as for `run`.
unsafe fn run_direct(
    descriptor: &fs::File,
    inode: u64,
    alignment: Alignment,
    direction: Direction,
    op: &mut Op,
) -> io::Result<()> {
    if op.is_aligned(alignment) {
        // SAFETY: the caller's contract is this call's.
        match unsafe { run_whole(descriptor, direction, op) } {
            // The kernel cannot pin some memory, such as a driver's mapping.
            Err(error) if error.raw_os_error() == Some(libc::EFAULT) => {}
            result => return result,
        }
    }
    let Alignment { sector, memory } = alignment;
    let most = op.size.min(BOUNCE_BYTES).next_multiple_of(sector);
    let mut storage = vec![0u8; (most + memory) as usize];
    let buffer = (storage.as_mut_ptr() as u64).next_multiple_of(memory);
    while op.size > 0 {
        // Either part of one sector, or whole sectors.
        let skipped = op.offset % sector;
        let partial = skipped > 0 || op.size < sector;
        let size = if partial {
            op.size.min(sector - skipped)
        } else {
            most.min(op.size / sector * sector)
        };
        let sectors = Op {
            offset: op.offset - skipped,
            address: buffer,
            size: size.next_multiple_of(sector),
        };
        let (ours, theirs) = ((buffer + skipped) as *mut u8, op.address as *mut u8);
        let _turn = (partial && direction == Direction::Write)
            .then(|| Lock::sector(descriptor, inode, sectors.offset, sector))
            .transpose()?;
        // SAFETY: `sectors` lies in `storage`, and the caller vouches for the op's own memory.
        unsafe {
            if partial || direction == Direction::Read {
                run_whole(descriptor, Direction::Read, &mut { sectors })?;
            }
            if direction == Direction::Read {
                theirs.copy_from_nonoverlapping(ours, size as usize);
            } else {
                ours.copy_from_nonoverlapping(theirs, size as usize);
                run_whole(descriptor, Direction::Write, &mut { sectors })?;
            }
        }
        op.advance(size);
    }
    Ok(())
}

/// Makes a write past RLIMIT_FSIZE on this thread an error, and not the end of the process.
pub fn block_size_signal() {
    // SAFETY: the set is initialised before it is used, and only this thread's mask changes.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigemptyset(&mut signals);
        libc::sigaddset(&mut signals, libc::SIGXFSZ);
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}
