//! Files in the folder that `--disk` names. They have no name, so they replace nothing, and the
//! kernel frees them however the process ends.

use anyhow::{Context, Result, ensure};
use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// A folder in which a file could be made.
pub struct Folder {
    pub path: PathBuf,
    pub free_bytes: u64,
    /// Going past `ulimit -f` would get the process killed.
    pub largest_file: u64,
}

fn unnamed_file(path: &Path) -> Result<File> {
    let made = path.metadata().and_then(|_| tempfile::tempfile_in(path));
    made.with_context(|| format!("--disk is {}, but no file can be made there", path.display()))
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        let file = unnamed_file(path)?;
        // SAFETY: zero is valid for every field, and the calls only fill the structs in.
        let (space, limit) = unsafe {
            let (mut space, mut limit): (libc::statvfs, libc::rlimit) = std::mem::zeroed();
            if libc::fstatvfs(file.as_raw_fd(), &mut space) != 0
                || libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) != 0
            {
                return Err(io::Error::last_os_error())
                    .with_context(|| format!("could not find the room in {}", path.display()));
            }
            (space, limit)
        };
        let free_bytes = space.f_bavail.saturating_mul(space.f_frsize);
        Ok(Self { path: path.into(), free_bytes, largest_file: limit.rlim_cur })
    }

    /// `cause` says what asks for files of these sizes, as in "--disk-size is".
    pub fn check_fits(&self, sizes: &[u64], cause: &str) -> Result<()> {
        let (path, free, limit) = (self.path.display(), self.free_bytes, self.largest_file);
        let total = sizes.iter().copied().fold(0, u64::saturating_add);
        ensure!(total <= free, "{cause} {total} bytes, but {path} has {free} free");
        for size in sizes {
            ensure!(*size <= limit, "{cause} {size} bytes, but ulimit -f allows a file {limit}");
        }
        Ok(())
    }

    /// A file of zeros, with its space reserved where the file system can do that.
    pub fn create(&self, size: u64) -> Result<Scratch> {
        let cause = || format!("could not reserve {size} bytes in {}", self.path.display());
        let file = unnamed_file(&self.path)?;
        // SAFETY: the descriptor is open.
        if unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, size as i64) } != 0 {
            let error = io::Error::last_os_error();
            if !matches!(error.raw_os_error(), Some(libc::EOPNOTSUPP | libc::ENOSYS)) {
                return Err(error).with_context(cause);
            }
        }
        file.set_len(size).with_context(cause)?;
        Ok(Scratch { file })
    }
}

/// Its own reads and writes are plain ones, and leave nothing in the page cache to slow or to
/// answer the I/O that follows.
pub struct Scratch {
    pub file: File,
}

impl Scratch {
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.read_exact_at(bytes, offset).context("could not read the file in --disk")?;
        self.uncache();
        Ok(())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let written = self.file.write_all_at(bytes, offset).and_then(|()| self.file.sync_data());
        written.context("could not write the file in --disk")?;
        self.uncache();
        Ok(())
    }

    /// Another descriptor, with or without `O_DIRECT`.
    pub fn reopen(&self, direct: bool) -> Result<File> {
        if !direct {
            return Ok(self.file.try_clone()?);
        }
        let link = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let opened =
            OpenOptions::new().read(true).write(true).custom_flags(libc::O_DIRECT).open(link);
        opened.context("could not open the file in --disk for direct I/O")
    }

    fn uncache(&self) {
        // SAFETY: the descriptor is open, and the call is only advice.
        unsafe { libc::posix_fadvise(self.file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) };
    }
}
