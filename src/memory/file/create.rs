//! Creates or reopens a pool's file, one process at a time, and reserves a new one's space.

use super::stamp::{STAMP_BYTES, Stamp};
use super::{stamp_io, trust};
use crate::error::{Error, Result};
use crate::sys::file::{File, FileId, Lock, space};
use crate::sys::stdio;
use rustix::io::Errno;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    CreateOrReopen,
    Reopen,
    ReadOnly,
}

/// Who else may be opening the file at the same moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherOpeners {
    LockedOut,
    /// No lock could be had.
    Unknown,
}

/// An open is tried again if it meets a file that its creator, failing, has just removed.
const TRIES: usize = 1000;

/// Opens the file, and calls `prepare` with other openers locked out if they can be. If that fails,
/// an empty file that this call made is removed, unless another may be making it a pool.
pub fn open_locked<T>(
    path: &Path,
    mode: OpenMode,
    prepare: impl FnOnce(File, OtherOpeners) -> Result<T>,
) -> Result<T> {
    stdio::occupy();
    let failed = |error| Error::Io(format!("could not open {}: {error}", path.display()));
    for _ in 0..TRIES {
        let Some(Opened { file, is_new }) = open_or_create(path, mode).map_err(failed)? else {
            continue;
        };
        let lock = Lock::opening(&file, mode != OpenMode::ReadOnly).map_err(failed)?;
        let others = if lock.is_some() { OtherOpeners::LockedOut } else { OtherOpeners::Unknown };
        let found = file.metadata().map_err(failed)?;
        let is_still_at_path =
            fs::metadata(path).is_ok_and(|now| FileId::of(&now) == FileId::of(&found));
        if !is_still_at_path {
            continue;
        }
        let prepared = File::adopt(file.as_raw_fd()).and_then(|own| prepare(own, others));
        if prepared.is_err() && is_new && found.len() == 0 && others == OtherOpeners::LockedOut {
            let _ = fs::remove_file(path);
        }
        return prepared;
    }
    Err(failed(Errno::NOENT.into()))
}

/// Makes the empty file at `path` one of `size` zeros and the stamp, durably.
pub fn initialize(file: &File, path: &Path, size: u64, stamp: &Stamp) -> Result<()> {
    let name = path.display();
    trust::make_private(&file.buffered)
        .map_err(|error| Error::Io(format!("could not make {name} a pool: {error}")))?;
    let failed = |error| Error::Io(format!("could not reserve {size} bytes for {name}: {error}"));
    let total = size + STAMP_BYTES as u64;
    space::check_size_limit(total).map_err(failed)?;
    space::check_free_space(&file.buffered, total).map_err(failed)?;
    if let Err(error) = reserve_and_stamp(&file.buffered, size, stamp) {
        let _ = file.buffered.set_len(0);
        return Err(failed(error));
    }
    stamp_io::write_copy(file, stamp);
    file.buffered.sync_all().map_err(failed)?;
    sync_folder(path).map_err(failed)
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
fn reserve_and_stamp(file: &fs::File, size: u64, stamp: &Stamp) -> io::Result<()> {
    let total = size + STAMP_BYTES as u64;
    let is_reserved = space::reserve_keeping_size(file, total)?;
    file.write_all_at(&stamp.0, size)?;
    // NFS can reserve only if that also sets the size. Where neither way works, the file stays
    // sparse, and a write that finds no room fails then.
    if !is_reserved {
        space::reserve(file, total)?;
    }
    Ok(())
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
