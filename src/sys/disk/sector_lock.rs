//! Writes of parts of one sector take turns, since each rewrites the whole of it. Threads meet at a
//! mutex, and processes, such as ranks that each write their own heads, at a lock on the sector.

use parking_lot::{Mutex, MutexGuard};
use std::fs;
use std::os::fd::AsRawFd;
use std::time::Duration;

static THREADS: [Mutex<()>; 251] = [const { Mutex::new(()) }; 251];
const RETRY: Duration = Duration::from_micros(20);

pub struct SectorLock<'a> {
    file: &'a fs::File,
    start: u64,
    size: u64,
    _thread: MutexGuard<'static, ()>,
}

impl<'a> SectorLock<'a> {
    /// Where the file system has no locks, or the caller has locked the file, only threads take turns.
    pub fn take(file: &'a fs::File, inode: u64, start: u64, size: u64) -> Self {
        let _thread =
            THREADS[(inode.wrapping_add(start / size) % THREADS.len() as u64) as usize].lock();
        let lock = Self { file, start, size, _thread };
        // Locks on neighbouring sectors merge, but a process holds at most one for each mutex.
        let is_brief = |held: libc::flock| {
            let ours = held.l_pid == -1
                && (1..=THREADS.len() as u64 * size).contains(&(held.l_len as u64));
            ours || held.l_type == libc::F_UNLCK as i16
        };
        while lock
            .call(libc::F_OFD_SETLK, libc::F_WRLCK)
            .is_err_and(|error| error == Some(libc::EAGAIN))
            && lock.call(libc::F_OFD_GETLK, libc::F_WRLCK).is_ok_and(is_brief)
        {
            std::thread::sleep(RETRY);
        }
        lock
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
            -1 => Err(std::io::Error::last_os_error().raw_os_error()),
            _ => Ok(range),
        }
    }
}

impl Drop for SectorLock<'_> {
    fn drop(&mut self) {
        let _ = self.call(libc::F_OFD_SETLK, libc::F_UNLCK);
    }
}
