//! An open file: our own descriptors for it, with and without `O_DIRECT`.

use super::locks::{self, Turns};
use crate::error::{Error, Result, bail};
use crate::sys::stdio;
use parking_lot::Mutex;
use rustix::fs::SeekFrom;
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

pub struct File {
    /// For messages only: the file may have been renamed or removed since.
    pub name: String,
    /// Device and inode.
    pub identity: (u64, u64),
    pub buffered: fs::File,
    pub direct: Option<(fs::File, Alignment)>,
    /// Why the descriptor cannot be read, and why it cannot be written.
    refusals: [Option<io::Error>; 2],
    /// The kernel reports a failed write-back once, and the data stays lost.
    sync_failure: Mutex<Option<Error>>,
    /// Of the direct descriptor.
    pub turns: Turns,
    /// Whether GPUDirect Storage accepted it, once that has been tried.
    pub takes_gds: OnceLock<bool>,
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
        // SAFETY: `fcntl` checks the descriptor, and the duplicate belongs to nothing else.
        let (shared, flags) = unsafe {
            match libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) {
                -1 => return Err(failed(io::Error::last_os_error())),
                duplicate => {
                    (fs::File::from_raw_fd(duplicate), libc::fcntl(duplicate, libc::F_GETFL))
                }
            }
        };
        let link = format!("/proc/self/fd/{}", shared.as_raw_fd());
        let name = fs::read_link(&link)
            .map_or_else(|_| format!("fd {fd}"), |path| path.display().to_string());
        let metadata = shared.metadata().map_err(failed)?;
        if !metadata.is_file() {
            bail!(InvalidArgument, "fd {fd} is {name}, which is not a regular file");
        }
        let refusals = [shared.read_at(&mut [], 0).err(), shared.write_at(&[], 0).err()];
        let reopen = |read: bool, extra: i32| {
            let mut options = OpenOptions::new();
            options.read(read).write(refusals[1].is_none());
            options.custom_flags(extra | flags & libc::O_SYNC).open(&link)
        };
        // A write of part of a sector reads it first, so direct I/O takes a readable descriptor.
        let direct = match reopen(true, libc::O_DIRECT) {
            // Falling back would mix buffered writes with other processes' direct ones.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                return Err(failed(error));
            }
            reopened => reopened.ok(),
        };
        let direct =
            direct.and_then(|file| direct_alignment(&file).map(|alignment| (file, alignment)));
        // A description of our own is immune to whatever flags the caller sets on theirs.
        let buffered = match reopen(refusals[0].is_none(), 0) {
            Ok(own) => own,
            Err(_) if flags & (libc::O_APPEND | libc::O_DIRECT) == 0 => shared,
            Err(error) => bail!(
                Io,
                "{name} has O_APPEND or O_DIRECT, and could not be reopened without: {error}"
            ),
        };
        let identity = (metadata.dev(), metadata.ino());
        Ok(Self {
            name,
            identity,
            buffered,
            direct,
            refusals,
            sync_failure: Mutex::default(),
            turns: Turns::default(),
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
            return std::iter::once(range).filter(|range| !range.is_empty()).collect();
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

    /// Whether a cut and a regrowth can be ruled out by looking: they leave a hole, or zeros at the end.
    pub fn is_written_up_to(&self, end: u64) -> bool {
        let mut last = [0];
        self.buffered.read_exact_at(&mut last, end - 1).is_ok()
            && last != [0]
            && self.holes(0..end).is_empty()
    }

    /// `None` where the file system refuses direct I/O.
    pub fn alignment(&self) -> Option<Alignment> {
        self.direct.as_ref().map(|(_, alignment)| *alignment)
    }

    /// The direct one if that is asked for and exists.
    pub fn descriptor(&self, direct: bool) -> RawFd {
        self.direct.as_ref().filter(|_| direct).map_or(&self.buffered, |(file, _)| file).as_raw_fd()
    }

    /// The OS's reason, if the descriptor does not allow this direction.
    pub fn refusal(&self, direction: Direction) -> Option<&io::Error> {
        self.refusals[direction as usize].as_ref()
    }

    /// Makes every write that has ended durable.
    pub fn sync(&self) -> Result<()> {
        // The kernel reports a failure to only one of the threads that ask at once.
        let mut failure = self.sync_failure.lock();
        if let Err(error) = self.buffered.sync_data() {
            failure
                .get_or_insert(Error::Io(format!("could not make {} durable: {error}", self.name)));
        }
        failure.clone().map_or(Ok(()), Err)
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
    // SAFETY: zero is valid for every field, and the call only fills the struct in.
    let (status, info) = unsafe {
        let mut info: libc::statx = std::mem::zeroed();
        (
            libc::statx(
                file.as_raw_fd(),
                c"".as_ptr(),
                libc::AT_EMPTY_PATH,
                libc::STATX_DIOALIGN,
                &mut info,
            ),
            info,
        )
    };
    if status != 0 || info.stx_mask & libc::STATX_DIOALIGN == 0 {
        return Some(Alignment { sector: SAFE_ALIGNMENT, memory: SAFE_ALIGNMENT });
    }
    let (sector, memory) =
        (u64::from(info.stx_dio_offset_align), u64::from(info.stx_dio_mem_align));
    (sector.is_power_of_two() && memory.is_power_of_two()).then_some(Alignment { sector, memory })
}
