//! An open file: our own descriptors for it, with and without `O_DIRECT`.

use super::locks::{self, HeldRanges};
use crate::error::{Error, Result, bail};
use crate::sys::stdio;
use parking_lot::Mutex;
use rustix::fs::{AtFlags, OFlags, SeekFrom, StatxFlags};
use rustix::io::Errno;
use std::fs::{self, OpenOptions};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::sync::OnceLock;

/// Satisfies every device, for kernels that cannot say what direct I/O needs.
const SAFE_ALIGNMENT: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Tells one file from every other, whatever its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileId {
    pub device: u64,
    pub inode: u64,
}

impl FileId {
    pub fn of(file: &fs::Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }
}

pub struct File {
    /// For messages only: the file may have been renamed or removed since.
    pub name: String,
    pub id: FileId,
    /// The descriptor that goes through the page cache.
    pub buffered: fs::File,
    pub direct: Option<DirectFile>,
    /// Why the caller's descriptor cannot be read, if it cannot.
    read_refusal: Option<io::Error>,
    write_refusal: Option<io::Error>,
    /// The kernel reports a failed write-back once, and the data stays lost.
    sync_failure: Mutex<Option<Error>>,
    /// Whether GPUDirect Storage accepted it, once that has been tried.
    pub takes_gds: OnceLock<bool>,
}

/// The file, opened with `O_DIRECT`.
pub struct DirectFile {
    pub descriptor: fs::File,
    pub alignment: Alignment,
    pub held_ranges: HeldRanges,
}

/// What direct I/O needs each offset and length, and each buffer address, to be a multiple of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alignment {
    pub sector: u64,
    pub memory: u64,
}

impl File {
    /// Takes a duplicate of `fd`. Its position and flags, which the caller shares, are left alone.
    pub fn adopt(fd: RawFd) -> Result<Self> {
        let failed = |error: io::Error| Error::Io(format!("fd is {fd}: {error}"));
        stdio::occupy();
        let shared = duplicate(fd).map_err(failed)?;
        let flags = rustix::fs::fcntl_getfl(&shared).map_err(|error| failed(error.into()))?;
        let link = format!("/proc/self/fd/{}", shared.as_raw_fd());
        let name = match fs::read_link(&link) {
            Ok(path) => path.display().to_string(),
            Err(_) => format!("fd {fd}"),
        };
        let metadata = shared.metadata().map_err(failed)?;
        if !metadata.is_file() {
            bail!(InvalidArgument, "fd {fd} is {name}, which is not a regular file");
        }
        let read_refusal = shared.read_at(&mut [], 0).err();
        let write_refusal = shared.write_at(&[], 0).err();
        let reopen = |read: bool, extra: OFlags| {
            let custom = extra | (flags & OFlags::SYNC);
            let mut options = OpenOptions::new();
            options.read(read).write(write_refusal.is_none());
            options.custom_flags(custom.bits() as i32).open(&link)
        };
        // A write of part of a sector reads it first, so direct I/O takes a readable descriptor.
        let direct = match reopen(true, OFlags::DIRECT) {
            Ok(descriptor) => DirectFile::new(descriptor),
            Err(error) => match Errno::from_io_error(&error) {
                // Falling back would mix buffered writes with other processes' direct ones.
                Some(Errno::MFILE | Errno::NFILE) => return Err(failed(error)),
                _ => None,
            },
        };
        // A description of our own is immune to whatever flags the caller sets on theirs.
        let buffered = match reopen(read_refusal.is_none(), OFlags::empty()) {
            Ok(own) => own,
            Err(_) if !flags.intersects(OFlags::APPEND | OFlags::DIRECT) => shared,
            Err(error) => bail!(
                Io,
                "{name} has O_APPEND or O_DIRECT, and could not be reopened without: {error}"
            ),
        };
        Ok(Self {
            name,
            id: FileId::of(&metadata),
            buffered,
            direct,
            read_refusal,
            write_refusal,
            sync_failure: Mutex::default(),
            takes_gds: OnceLock::new(),
        })
    }

    pub fn size(&self) -> Result<u64> {
        self.buffered
            .metadata()
            .map(|metadata| metadata.len())
            .map_err(|error| Error::Io(format!("{}: {error}", self.name)))
    }

    /// The parts of `range` that have never been written, as far as the file system tells.
    pub fn holes(&self, range: Range<u64>) -> Vec<Range<u64>> {
        // Seeking moves the position, which a descriptor that could not be reopened shares with the caller.
        let Ok(own) = fs::File::open(format!("/proc/self/fd/{}", self.buffered.as_raw_fd())) else {
            return if range.is_empty() { Vec::new() } else { vec![range] };
        };
        let mut holes = Vec::new();
        let mut next = range.start;
        while next < range.end
            && let Ok(start) = rustix::fs::seek(&own, SeekFrom::Hole(next))
            && start < range.end
        {
            let data = rustix::fs::seek(&own, SeekFrom::Data(start));
            next = data.unwrap_or(range.end).clamp(start + 1, range.end);
            holes.push(start..next);
        }
        holes
    }

    /// `None` where the file system refuses direct I/O.
    pub fn alignment(&self) -> Option<Alignment> {
        self.direct.as_ref().map(|direct| direct.alignment)
    }

    /// The direct one if that is asked for and exists.
    pub fn descriptor(&self, direct: bool) -> RawFd {
        match &self.direct {
            Some(file) if direct => file.descriptor.as_raw_fd(),
            _ => self.buffered.as_raw_fd(),
        }
    }

    /// The OS's reason, if the descriptor does not allow this direction.
    pub fn refusal(&self, direction: Direction) -> Option<&io::Error> {
        match direction {
            Direction::Read => self.read_refusal.as_ref(),
            Direction::Write => self.write_refusal.as_ref(),
        }
    }

    /// Makes every write that has ended durable.
    pub fn sync(&self) -> Result<()> {
        // The kernel reports a failure to only one of the threads that ask at once.
        let mut failure = self.sync_failure.lock();
        if let Err(error) = self.buffered.sync_data() {
            failure
                .get_or_insert(Error::Io(format!("could not make {} durable: {error}", self.name)));
        }
        match &*failure {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

/// `fd` is the caller's and may not be open, so it cannot be borrowed for rustix.
fn duplicate(fd: RawFd) -> io::Result<fs::File> {
    // SAFETY: `fcntl` checks the descriptor.
    match unsafe { libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the duplicate belongs to nothing else.
        duplicate => Ok(unsafe { fs::File::from_raw_fd(duplicate) }),
    }
}

impl DirectFile {
    fn new(descriptor: fs::File) -> Option<Self> {
        let alignment = direct_alignment(&descriptor)?;
        Some(Self { descriptor, alignment, held_ranges: HeldRanges::default() })
    }
}

/// `None` if direct I/O is impossible, or not safe.
fn direct_alignment(file: &fs::File) -> Option<Alignment> {
    // NFS sends the server exactly the bytes that it is given, so no sector is rewritten or locked.
    if rustix::fs::fstatfs(file).is_ok_and(|system| system.f_type == rustix::fs::NFS_SUPER_MAGIC) {
        return Some(Alignment { sector: 1, memory: 1 });
    }
    // Without locks, writers of one sector could undo each other. The page cache keeps them apart.
    if !locks::are_supported(file) {
        return None;
    }
    let info = match rustix::fs::statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        Ok(info) if info.stx_mask & StatxFlags::DIOALIGN.bits() != 0 => info,
        _ => return Some(Alignment { sector: SAFE_ALIGNMENT, memory: SAFE_ALIGNMENT }),
    };
    let sector = u64::from(info.stx_dio_offset_align);
    let memory = u64::from(info.stx_dio_mem_align);
    (sector.is_power_of_two() && memory.is_power_of_two()).then_some(Alignment { sector, memory })
}
