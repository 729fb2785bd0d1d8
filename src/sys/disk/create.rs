//! Creates or reopens a file of a known size, with its space reserved.

use super::File;
use crate::error::{Error, Result, bail};
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpenMode {
    CreateOrReopen,
    Reopen,
    ReadOnly,
}

impl File {
    /// A file with contents is never resized, and one that this call made is removed on failure.
    pub fn open(path: &Path, size: u64, mode: OpenMode) -> Result<Self> {
        let name = path.display();
        let mut options = OpenOptions::new();
        // Without O_NONBLOCK, opening a FIFO would hang before it could be refused.
        options
            .read(true)
            .write(mode != OpenMode::ReadOnly)
            .mode(0o600)
            .custom_flags(libc::O_NONBLOCK);
        let (opened, created) =
            match options.clone().create_new(mode == OpenMode::CreateOrReopen).open(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    (options.open(path), false)
                }
                opened => (opened, mode == OpenMode::CreateOrReopen),
            };
        let opened =
            opened.map_err(|error| Error::Io(format!("could not open {name}: {error}")))?;
        let prepare = || {
            let file = Self::adopt(opened.as_raw_fd())?;
            let found = file.size()?;
            if found == 0 && mode == OpenMode::CreateOrReopen {
                reserve(&opened, path, size).map_err(|error| {
                    Error::Io(format!("could not reserve {size} bytes for {name}: {error}"))
                })?;
            } else if found != size {
                bail!(
                    ShapeMismatch,
                    "{name} has {found} bytes, but a pool of this layout has {size}"
                );
            }
            Ok(file)
        };
        prepare().inspect_err(|_| {
            if created {
                let _ = fs::remove_file(path);
            }
        })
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
    match (space.map(|space| space.f_bavail.saturating_mul(space.f_frsize)), limit) {
        (_, Some(limit)) if size > limit => refuse(libc::EFBIG, format!("RLIMIT_FSIZE is {limit}")),
        (Some(free), _) if size > free => refuse(libc::ENOSPC, format!("{free} bytes are free")),
        _ => Ok(()),
    }
}
