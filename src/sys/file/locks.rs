//! Makes processes that share a file take turns at what they cannot do at once. The locks lie far beyond
//! the file's end, clear of the caller's locks on ranges. Releases that share a file must agree on where.

use crate::primitives::Instant;
use crate::primitives::thread;
use crate::primitives::{Condvar, Mutex};
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::time::Duration;

const RETRY: Duration = Duration::from_micros(20);
/// A process may be stopped in its turn, or die and leave its descriptor to a child.
const SECTOR_PATIENCE: Duration = Duration::from_secs(10);
/// Reserving a large file's space takes minutes where that writes it all, as in memory.
const OPENING_PATIENCE: Duration = Duration::from_secs(300);
/// A sector's lock lies this far beyond it, and the lock for opening on the byte before.
const BEYOND: u64 = 1 << 62;

/// The ranges that threads hold through one descriptor. They share its locks, so those cannot keep
/// them apart.
#[derive(Default)]
pub struct Turns {
    held: Mutex<Vec<Range<u64>>>,
    released: Condvar,
}

pub struct Lock<'a> {
    file: &'a fs::File,
    range: Range<u64>,
    turns: Option<&'a Turns>,
}

/// How an attempt to lock ended.
enum Outcome {
    Taken,
    /// A lock to the end of the file, which is not one of ours, is in the way.
    Barred,
    Failed(io::Error),
}

/// Whether the file system has these locks at all.
pub fn are_supported(file: &fs::File) -> bool {
    call(file, &(BEYOND - 1..BEYOND), libc::F_OFD_GETLK, libc::F_RDLCK).is_ok()
}

impl<'a> Lock<'a> {
    /// For rewriting sectors that others may have bytes in. `None` if someone has locked the whole
    /// file. An error is `ResourceBusy`.
    pub fn sectors(
        file: &'a fs::File,
        turns: &'a Turns,
        sectors: Range<u64>,
    ) -> io::Result<Option<Self>> {
        let range = BEYOND + sectors.start..BEYOND + sectors.end;
        let overlaps = |other: &Range<u64>| other.start < range.end && range.start < other.end;
        let mut held = turns.held.lock();
        turns.released.wait_while(&mut held, |held| held.iter().any(overlaps));
        held.push(range.clone());
        drop(held);
        let lock = Self { file, range, turns: Some(turns) };
        match lock.take(libc::F_WRLCK, SECTOR_PATIENCE) {
            Ok(Outcome::Taken) => Ok(Some(lock)),
            Ok(Outcome::Barred) => Ok(None),
            Ok(Outcome::Failed(error)) | Err(error) => {
                let message = format!("its sectors could not be locked: {error}");
                Err(io::Error::new(ErrorKind::ResourceBusy, message))
            }
        }
    }

    /// For looking at a file's size, and setting it. Whoever locks the whole file keeps that order
    /// instead. `None` then, and where there are no locks.
    pub fn opening(file: &'a fs::File, writable: bool) -> io::Result<Option<Self>> {
        let lock = Self { file, range: BEYOND - 1..BEYOND, turns: None };
        let kind = if writable { libc::F_WRLCK } else { libc::F_RDLCK };
        let outcome = lock.take(kind, OPENING_PATIENCE)?;
        Ok(matches!(outcome, Outcome::Taken).then_some(lock))
    }

    /// The error is that patience ran out.
    fn take(&self, kind: i32, patience: Duration) -> io::Result<Outcome> {
        let is_foreign = |held: libc::flock| held.l_type != libc::F_UNLCK as i16 && held.l_len == 0;
        let began = Instant::now();
        while let Err(error) = call(self.file, &self.range, libc::F_OFD_SETLK, kind) {
            // Some file systems say EACCES for a lock that another holds.
            if !matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES | libc::EINTR)) {
                return Ok(Outcome::Failed(error));
            } else if call(self.file, &self.range, libc::F_OFD_GETLK, kind).is_ok_and(is_foreign) {
                return Ok(Outcome::Barred);
            } else if began.elapsed() > patience {
                let reason = format!("another process has kept its lock for {patience:?}");
                return Err(io::Error::other(reason));
            }
            thread::sleep(RETRY.max(began.elapsed() / 64));
        }
        Ok(Outcome::Taken)
    }
}

fn call(file: &fs::File, range: &Range<u64>, command: i32, kind: i32) -> io::Result<libc::flock> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: range.start as i64,
        l_len: (range.end - range.start) as i64,
        l_pid: 0,
    };
    // SAFETY: each of the commands takes a `flock`, which outlives the call.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &mut lock) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(lock),
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = call(self.file, &self.range, libc::F_OFD_SETLK, libc::F_UNLCK);
        if let Some(turns) = self.turns {
            turns.held.lock().retain(|range| *range != self.range);
            turns.released.notify_all();
        }
    }
}
