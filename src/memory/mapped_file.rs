//! The file behind a mapping. Shared memory of every kind has one, though it may have no path.

use crate::sys::access;
use crate::sys::areas::Area;
use crate::sys::file::{FileId, space};
use std::fs::{self, Metadata};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

pub struct MappedFile<'a> {
    area: &'a Area,
    /// Absent if the file is in no folder and the process lacks the privilege to follow its mapping.
    metadata: Option<Metadata>,
}

impl<'a> MappedFile<'a> {
    /// `None` for anonymous memory, and for a driver's: equal offsets in that need not be the same bytes.
    pub fn of(area: &'a Area) -> Option<Self> {
        if !area.name.is_absolute() {
            return None;
        }
        let Range { start, end } = area.range;
        let by_name = || fs::metadata(&area.name).ok().filter(|file| file.ino() == area.file.inode);
        let metadata =
            fs::metadata(format!("/proc/self/map_files/{start:x}-{end:x}")).ok().or_else(by_name);
        let name = area.name.as_os_str().as_bytes();
        let holds_bytes = match &metadata {
            Some(file) if file.file_type().is_char_device() => name.starts_with(b"/dev/dax"),
            Some(file) => file.is_file() || file.file_type().is_block_device(),
            // Shared anonymous memory has this name.
            None if name == b"/dev/zero (deleted)" => true,
            None => area.name.parent() != Some(Path::new("/dev")),
        };
        holds_bytes.then_some(Self { area, metadata })
    }

    /// A System V segment has its id for an inode, which another file of the same device may have too.
    pub fn system_v_id(&self) -> Option<u64> {
        self.area.name.as_os_str().as_bytes().starts_with(b"/SYSV").then_some(self.area.file.inode)
    }

    /// On btrfs and overlayfs the list of mappings and `stat` disagree, so there may be two.
    pub fn ids(&self) -> Vec<FileId> {
        let mut ids = vec![self.area.file];
        ids.extend(self.metadata.as_ref().map(FileId::of));
        ids.dedup();
        ids
    }

    /// At most how many of its bytes can have pages, if it is in a tmpfs of limited size. A file there
    /// may be made longer than that, and touching a page that does not fit then brings SIGBUS.
    pub fn capacity(&self) -> Option<u64> {
        let folder = self.area.name.parent()?;
        if fs::metadata(folder).ok()?.dev() != self.area.file.device {
            return None;
        }
        let system = rustix::fs::statfs(folder).ok()?;
        if system.f_type != libc::TMPFS_MAGIC || system.f_blocks == 0 {
            return None;
        }
        let bytes = |blocks: u64| blocks.saturating_mul(system.f_bsize as u64);
        Some(match &self.metadata {
            Some(file) => bytes(system.f_bfree).saturating_add(space::allocated_bytes(file)),
            None => bytes(system.f_blocks),
        })
    }

    /// The first address of `part` of the area that lies past the file's end.
    pub fn first_past_end(&self, part: Range<u64>) -> Option<u64> {
        // A private mapping keeps what is written to the rest of the last page, and a shared one may not.
        let Some(file) = self.metadata.as_ref().filter(|file| file.is_file() && self.area.shared)
        else {
            return access::unreadable_tail(part);
        };
        let end = self.area.range.start + file.len().saturating_sub(self.area.offset);
        (end < part.end).then_some(end.max(part.start))
    }
}
