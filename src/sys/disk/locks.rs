//! Writes of parts of one sector take turns, since each rewrites the whole of it. Threads meet at a
//! mutex, and processes, such as ranks that each write their own heads, at a lock on the sector.

use parking_lot::{Mutex, MutexGuard};
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

static THREADS: [Mutex<()>; 251] = [const { Mutex::new(()) }; 251];
const RETRY: Duration = Duration::from_micros(20);
/// A process may be stopped in its turn, or die and leave its descriptor to a child.
const PATIENCE: Duration = Duration::from_secs(10);
/// A sector's lock lies this far beyond it, clear of the caller's locks on ranges. Releases that
/// share a file must agree on it.
const BEYOND: u64 = 1 << 62;

pub struct SectorLock<'a> {
    file: &'a fs::File,
    start: u64,
    size: u64,
    _thread: MutexGuard<'static, ()>,
}

impl<'a> SectorLock<'a> {
    /// Where the file system has no locks, only threads take turns. An error is `ResourceBusy`.
    pub fn take(file: &'a fs::File, inode: u64, start: u64, size: u64) -> io::Result<Self> {
        let _thread =
            THREADS[(inode.wrapping_add(start / size) % THREADS.len() as u64) as usize].lock();
        let (lock, began) = (Self { file, start: BEYOND | start, size, _thread }, Instant::now());
        let is_foreign = |held: libc::flock| held.l_type != libc::F_UNLCK as i16 && held.l_len == 0;
        let busy = |reason| {
            Err(io::Error::new(
                ErrorKind::ResourceBusy,
                format!("part of a sector cannot be written: {reason}"),
            ))
        };
        while lock
            .call(libc::F_OFD_SETLK, libc::F_WRLCK)
            .is_err_and(|error| error == Some(libc::EAGAIN))
        {
            if lock.call(libc::F_OFD_GETLK, libc::F_WRLCK).is_ok_and(is_foreign) {
                return busy("the file has an fcntl lock to its end; use flock instead".into());
            } else if began.elapsed() > PATIENCE {
                return busy(format!("another process has kept its lock for {PATIENCE:?}"));
            }
            std::thread::sleep(RETRY.max(began.elapsed() / 64));
        }
        Ok(lock)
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

impl Drop for SectorLock<'_> {
    fn drop(&mut self) {
        let _ = self.call(libc::F_OFD_SETLK, libc::F_UNLCK);
    }
}
