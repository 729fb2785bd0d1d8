//! Creates or reopens a file of a known size, with its space reserved.

use super::File;
use super::locks::Lock;
use crate::error::{Error, Result, bail};
use crate::sys::stdio;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    CreateOrReopen,
    Reopen,
    ReadOnly,
}

/// Each try but the last meets a file that its maker, failing, has just removed.
const TRIES: usize = 1000;

impl File {
    /// A file with contents is never resized or removed. An empty one that this call made is removed on
    /// failure. Processes may open one path at once.
    pub fn open(path: &Path, size: u64, mode: OpenMode) -> Result<Self> {
        stdio::occupy();
        let failed = |error| Error::Io(format!("could not open {}: {error}", path.display()));
        for _ in 0..TRIES {
            let Some((opened, created)) = open_or_create(path, mode).map_err(failed)? else {
                continue;
            };
            let _turn = Lock::opening(&opened, mode != OpenMode::ReadOnly).map_err(failed)?;
            let found = opened.metadata().map_err(failed)?;
            if !fs::metadata(path)
                .is_ok_and(|now| (now.dev(), now.ino()) == (found.dev(), found.ino()))
            {
                continue;
            }
            return Self::prepare(&opened, path, size, mode).inspect_err(|_| {
                if created && found.len() == 0 {
                    let _ = fs::remove_file(path);
                }
            });
        }
        Err(failed(io::Error::from_raw_os_error(libc::ENOENT)))
    }

    fn prepare(opened: &fs::File, path: &Path, size: u64, mode: OpenMode) -> Result<Self> {
        let (file, name) = (Self::adopt(opened.as_raw_fd())?, path.display());
        let found = file.size()?;
        if found == 0 && mode == OpenMode::CreateOrReopen {
            reserve(opened, path, size).map_err(|error| {
                Error::Io(format!("could not reserve {size} bytes for {name}: {error}"))
            })?;
        } else if found != size {
            bail!(ShapeMismatch, "{name} has {found} bytes, but a pool of this layout has {size}");
        }
        Ok(file)
    }
}

/// Also says whether the file is new. `None` if it was there, and then was not.
fn open_or_create(path: &Path, mode: OpenMode) -> io::Result<Option<(fs::File, bool)>> {
    let (mut options, create) = (OpenOptions::new(), mode == OpenMode::CreateOrReopen);
    // Without O_NONBLOCK, opening a FIFO would hang before it could be refused.
    options.read(true).write(mode != OpenMode::ReadOnly).mode(0o600).custom_flags(libc::O_NONBLOCK);
    match options.clone().create_new(create).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => match options.open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => Ok(Some((opened?, false))),
        },
        opened => Ok(Some((opened?, create))),
    }
}

/// The size is set last, so that a crash leaves an empty file and not a short one.
fn reserve(file: &fs::File, path: &Path, size: u64) -> io::Result<()> {
    check_room(file, size)?;
    // SAFETY: the descriptor is open.
    while unsafe { libc::fallocate(file.as_raw_fd(), libc::FALLOC_FL_KEEP_SIZE, 0, size as i64) }
        != 0
    {
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::EINTR) => {}
            // The file stays sparse, and a write that finds no room fails then.
            Some(libc::EOPNOTSUPP | libc::ENOSYS) => break,
            _ => return file.set_len(0).and(Err(error)),
        }
    }
    file.set_len(size)?;
    file.sync_all()?;
    let folder =
        path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    match fs::File::open(folder).and_then(|folder| folder.sync_all()) {
        // Some folders cannot be read, and some file systems do not sync them.
        Err(error)
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) =>
        {
            Ok(())
        }
        synced => synced,
    }
}

/// Trying anyway would fill the disk for a moment, or raise SIGXFSZ in the caller.
fn check_room(file: &fs::File, size: u64) -> io::Result<()> {
    // SAFETY: zero is valid for every field, and the calls only fill the structs in.
    let (space, limit) = unsafe {
        let (mut space, mut limit): (libc::statvfs, libc::rlimit) =
            (std::mem::zeroed(), std::mem::zeroed());
        let space = (libc::fstatvfs(file.as_raw_fd(), &mut space) == 0 && space.f_blocks > 0)
            .then_some(space);
        (space, (libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) == 0).then_some(limit.rlim_cur))
    };
    let refuse = |code, detail: String| {
        Err(io::Error::other(format!("{}; {detail}", io::Error::from_raw_os_error(code))))
    };
    // A crash may have left space reserved.
    let reserved = 512 * file.metadata()?.blocks();
    match (space.map(|space| space.f_bavail.saturating_mul(space.f_frsize)), limit) {
        (_, Some(limit)) if size > limit => refuse(libc::EFBIG, format!("RLIMIT_FSIZE is {limit}")),
        (Some(free), _) if size.saturating_sub(reserved) > free => {
            refuse(libc::ENOSPC, format!("{free} bytes are free"))
        }
        _ => Ok(()),
    }
}
