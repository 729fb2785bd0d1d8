//! Creates or reopens a pool's file, one process at a time, and reserves a new one's space.

use super::handle::File;
use super::locks::Lock;
use super::{STAMP_BYTES, StampBytes, trust};
use crate::error::{Error, Result};
use crate::sys::stdio;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    CreateOrReopen,
    Reopen,
    ReadOnly,
}

/// Who else may be opening the file at the same moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Openers {
    LockedOut,
    /// No lock could be had.
    Unknown,
}

/// Each try but the last meets a file that its maker, failing, has just removed.
const TRIES: usize = 1000;

impl File {
    /// Opens the file, and calls `prepare` with other openers locked out if they can be. If that fails,
    /// an empty file that this call made is removed, unless another may be making it a pool.
    pub fn open<T>(
        path: &Path,
        mode: OpenMode,
        prepare: impl FnOnce(Self, Openers) -> Result<T>,
    ) -> Result<T> {
        stdio::occupy();
        let failed = |error| Error::Io(format!("could not open {}: {error}", path.display()));
        for _ in 0..TRIES {
            let Some(Opened { file, is_new }) = open_or_create(path, mode).map_err(failed)? else {
                continue;
            };
            let turn = Lock::opening(&file, mode != OpenMode::ReadOnly).map_err(failed)?;
            let openers = if turn.is_some() { Openers::LockedOut } else { Openers::Unknown };
            let found = file.metadata().map_err(failed)?;
            if !fs::metadata(path)
                .is_ok_and(|now| (now.dev(), now.ino()) == (found.dev(), found.ino()))
            {
                continue;
            }
            let prepared = Self::adopt(file.as_raw_fd()).and_then(|own| prepare(own, openers));
            return prepared.inspect_err(|_| {
                if is_new && found.len() == 0 && openers == Openers::LockedOut {
                    let _ = fs::remove_file(path);
                }
            });
        }
        Err(failed(io::Error::from_raw_os_error(libc::ENOENT)))
    }

    /// Makes the empty file at `path` one of `size` zeros and the stamp, durably.
    pub fn initialize(&self, path: &Path, size: u64, stamp: &StampBytes) -> Result<()> {
        let name = path.display();
        trust::make_private(&self.buffered)
            .map_err(|error| Error::Io(format!("could not make {name} a pool: {error}")))?;
        let reserved = reserve(&self.buffered, size, stamp).and_then(|()| {
            self.remember_stamp(stamp);
            self.buffered.sync_all()?;
            sync_folder(path)
        });
        reserved.map_err(|error| {
            Error::Io(format!("could not reserve {size} bytes for {name}: {error}"))
        })
    }
}

struct Opened {
    file: fs::File,
    is_new: bool,
}

/// `None` if the file was there, and then was not.
fn open_or_create(path: &Path, mode: OpenMode) -> io::Result<Option<Opened>> {
    // Without O_NONBLOCK, opening a FIFO would hang before it could be refused.
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    let mut options = OpenOptions::new();
    options.read(true).write(mode != OpenMode::ReadOnly).mode(0o600).custom_flags(flags);
    let create = mode == OpenMode::CreateOrReopen;
    match options.clone().create_new(create).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            match trust::open_own(path, options, flags) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
                opened => Ok(Some(Opened { file: opened?, is_new: false })),
            }
        }
        opened => Ok(Some(Opened { file: opened?, is_new: create })),
    }
}

/// Writing the stamp is what sets the size, so a crash leaves an empty file or a whole one.
fn reserve(file: &fs::File, size: u64, stamp: &StampBytes) -> io::Result<()> {
    let total = size + STAMP_BYTES as u64;
    check_size_limit(total)?;
    check_room(file, total)?;
    let reserved = allocate(file, libc::FALLOC_FL_KEEP_SIZE, total).and_then(|is_reserved| {
        file.write_all_at(stamp, size)?;
        // NFS has only the mode that also sets the size. With neither, the file stays sparse, and a
        // write that finds no room fails then.
        if is_reserved { Ok(true) } else { allocate(file, 0, total) }
    });
    reserved.map(drop).inspect_err(|_| _ = file.set_len(0))
}

/// False if the file system does not have this mode.
fn allocate(file: &fs::File, mode: i32, size: u64) -> io::Result<bool> {
    // SAFETY: the descriptor is open.
    while unsafe { libc::fallocate(file.as_raw_fd(), mode, 0, size as i64) } != 0 {
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::EINTR) => {}
            Some(libc::EOPNOTSUPP | libc::ENOSYS) => return Ok(false),
            _ => return Err(error),
        }
    }
    Ok(true)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    match fs::File::open(trust::folder_of(path)).and_then(|folder| folder.sync_all()) {
        // Some folders cannot be read, and some file systems do not sync them.
        Err(error)
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

fn refusal(code: i32, detail: String) -> io::Error {
    io::Error::other(format!("{}; {detail}", io::Error::from_raw_os_error(code)))
}

/// Growing a file past the limit would raise SIGXFSZ in the calling thread.
pub fn check_size_limit(size: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: the call only fills the struct in.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if size > limit.rlim_cur {
        return Err(refusal(libc::EFBIG, format!("RLIMIT_FSIZE is {}", limit.rlim_cur)));
    }
    Ok(())
}

/// Trying anyway would fill the disk for a moment.
fn check_room(file: &fs::File, size: u64) -> io::Result<()> {
    // SAFETY: zero is valid for every field, and the call only fills the struct in.
    let space = unsafe {
        let mut space: libc::statvfs = std::mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut space) == 0 && space.f_blocks > 0).then_some(space)
    };
    // A crash may have left space reserved.
    let reserved = 512 * file.metadata()?.blocks();
    match space.map(|space| space.f_bavail.saturating_mul(space.f_frsize)) {
        Some(free) if size.saturating_sub(reserved) > free => {
            Err(refusal(libc::ENOSPC, format!("{free} bytes are free")))
        }
        _ => Ok(()),
    }
}
