//! Makes processes that share a file take turns at what they cannot do at once. The locks lie far beyond
//! the file's end, clear of the caller's locks on ranges. Releases that share a file must agree on where.

use parking_lot::{Mutex, MutexGuard};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

static THREADS: [Mutex<()>; 251] = [const { Mutex::new(()) }; 251];
const RETRY: Duration = Duration::from_micros(20);
/// A process may be stopped in its turn, or die and leave its descriptor to a child.
const SECTOR_PATIENCE: Duration = Duration::from_secs(10);
/// Reserving a large file's space takes minutes where that writes it all, as in memory.
const OPENING_PATIENCE: Duration = Duration::from_secs(300);
/// A sector's lock lies this far beyond it, and the lock for opening on the byte before.
const BEYOND: u64 = 1 << 62;

pub struct Lock<'a> {
    file: &'a fs::File,
    start: u64,
    size: u64,
    /// Threads that share a descriptor share its locks too.
    _thread: Option<MutexGuard<'static, ()>>,
}

impl<'a> Lock<'a> {
    /// For writing part of a sector, which rewrites the whole of it. Where the file system has no locks,
    /// only threads take turns. An error is `ResourceBusy`.
    pub fn sector(file: &'a fs::File, inode: u64, start: u64, size: u64) -> io::Result<Self> {
        let thread =
            THREADS[(inode.wrapping_add(start / size) % THREADS.len() as u64) as usize].lock();
        let lock = Self { file, start: BEYOND | start, size, _thread: Some(thread) };
        let reason = match lock.take(libc::F_WRLCK, SECTOR_PATIENCE) {
            Ok(true) => return Ok(lock),
            Ok(false) => "the file has an fcntl lock to its end; use flock instead".into(),
            Err(error) => error.to_string(),
        };
        let message = format!("part of a sector cannot be written: {reason}");
        Err(io::Error::new(ErrorKind::ResourceBusy, message))
    }

    /// For looking at a file's size, and setting it. Whoever locks the whole file keeps that order instead.
    pub fn opening(file: &'a fs::File, writable: bool) -> io::Result<Self> {
        let lock = Self { file, start: BEYOND - 1, size: 1, _thread: None };
        lock.take(if writable { libc::F_WRLCK } else { libc::F_RDLCK }, OPENING_PATIENCE)?;
        Ok(lock)
    }

    /// False if a lock to the end of the file, which is not one of ours, is in the way.
    fn take(&self, kind: i32, patience: Duration) -> io::Result<bool> {
        let is_foreign = |held: libc::flock| held.l_type != libc::F_UNLCK as i16 && held.l_len == 0;
        let began = Instant::now();
        while self.call(libc::F_OFD_SETLK, kind).is_err_and(|error| error == Some(libc::EAGAIN)) {
            if self.call(libc::F_OFD_GETLK, kind).is_ok_and(is_foreign) {
                return Ok(false);
            } else if began.elapsed() > patience {
                let reason = format!("another process has kept its lock for {patience:?}");
                return Err(io::Error::other(reason));
            }
            std::thread::sleep(RETRY.max(began.elapsed() / 64));
        }
        Ok(true)
    }

    fn call(&self, command: i32, kind: i32) -> Result<libc::flock, Option<i32>> {
        let (l_start, l_len) = (self.start as i64, self.size as i64);
        let mut range = libc::flock {
            l_type: kind as i16,
            l_whence: libc::SEEK_SET as i16,
            l_start,
            l_len,
            l_pid: 0,
        };
        // SAFETY: each of the commands takes a `flock`, which outlives the call.
        match unsafe { libc::fcntl(self.file.as_raw_fd(), command, &mut range) } {
            -1 => Err(io::Error::last_os_error().raw_os_error()),
            _ => Ok(range),
        }
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        let _ = self.call(libc::F_OFD_SETLK, libc::F_UNLCK);
    }
}
