//! A caller who asks to create a pool expects a private file. So what is already at the path is used
//! only if no other user can have put it there.

use crate::sys::random;
use rustix::fs::Mode;
use rustix::io::Errno;
use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

/// As many as the kernel follows.
const MOST_LINKS: usize = 40;
const ROOT: u32 = 0;
/// The permissions of users who are neither a file's owner nor in its group.
const OTHERS: u32 = 0o007;

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Opens what is at `path`, if it and each symbolic link to it are the user's own. Root's count too,
/// unless it is a file that is open to all. `flags` are the custom ones in `options`.
pub fn open_own(path: &Path, mut options: OpenOptions, flags: i32) -> io::Result<fs::File> {
    let mut path = path.to_owned();
    for _ in 0..MOST_LINKS {
        let link = fs::symlink_metadata(&path)?;
        if link.is_symlink() && link.uid() != ROOT && !is_own(&link, &path) {
            return Err(refusal(&path, "a symbolic link", &link));
        }
        // A link under /proc/self/fd leads to an open file, which may have no path.
        let leads_to_descriptor = link.is_symlink()
            && rustix::fs::statfs(folder_of(&path))?.f_type == rustix::fs::PROC_SUPER_MAGIC;
        if link.is_symlink() && !leads_to_descriptor {
            path = folder_of(&path).join(fs::read_link(&path)?);
            continue;
        }
        // A link that has appeared since the check above is not followed.
        let following = if leads_to_descriptor { 0 } else { libc::O_NOFOLLOW };
        let file = options.custom_flags(flags | following).open(&path)?;
        let found = file.metadata()?;
        let is_trusted_root_file = found.uid() == ROOT && found.mode() & OTHERS == 0;
        // What is no regular file is refused later, as such.
        if found.is_file() && !is_trusted_root_file && !is_own(&found, &path) {
            return Err(refusal(&path, "a file", &found));
        }
        return Ok(file);
    }
    Err(Errno::LOOP.into())
}

fn is_own(found: &Metadata, path: &Path) -> bool {
    found.uid() == user() || owner_of_new_file(folder_of(path)).is_ok_and(|uid| uid == found.uid())
}

/// Some file systems give our files another owner, as NFS does root's. A new file shows which.
fn owner_of_new_file(folder: &Path) -> io::Result<u32> {
    let number = random::number().map_err(io::Error::other)?;
    let path = folder.join(format!(".kvlift-{number:032x}"));
    let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path)?;
    let metadata = file.metadata();
    let _ = fs::remove_file(&path);
    Ok(metadata?.uid())
}

fn user() -> u32 {
    rustix::process::geteuid().as_raw()
}

fn refusal(path: &Path, kind: &str, found: &Metadata) -> io::Error {
    io::Error::other(format!(
        "{} is {kind} of user {}, but KVLIFT_OPEN_CREATE takes only those of user {}: remove it, \
         or share a pool with KVLIFT_OPEN_EXISTING",
        path.display(),
        found.uid(),
        user()
    ))
}

/// For an empty file that is about to become a pool. A mode that admits only its owner and
/// its group was given on purpose, and stays.
pub fn make_private(file: &fs::File) -> io::Result<()> {
    let found = file.metadata()?;
    // Anyone may have linked some other file of ours to the path.
    if found.nlink() > 1 {
        let reason = format!("it is empty and has {} hard links, but may have 1", found.nlink());
        return Err(io::Error::other(reason));
    }
    if found.mode() & OTHERS == 0 {
        return Ok(());
    }
    match rustix::io::retry_on_intr(|| rustix::fs::fchmod(file, Mode::RUSR | Mode::WUSR)) {
        // On some file systems the mount decides every file's mode.
        Err(Errno::PERM | Errno::OPNOTSUPP | Errno::NOSYS) => Ok(()),
        result => Ok(result?),
    }
}
