//! The kernel's list of this process's mappings, which it calls areas.

use super::file::FileId;
use crate::error::{Error, Result};
use rustix::fs::makedev;
use rustix::ioctl::{Opcode, Updater, ioctl};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// `/proc/self/maps` is empty once the process's first thread has ended.
const MAPS: &str = "/proc/thread-self/maps";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Area {
    pub range: Range<u64>,
    /// False for the addresses of device memory, among others.
    pub readable: bool,
    pub writable: bool,
    pub shared: bool,
    /// Where it starts in its file.
    pub offset: u64,
    /// Zeros if it has no file.
    pub file: FileId,
    /// An absolute path if it has a file, even one that was never in a folder.
    pub name: PathBuf,
}

/// Serves the look-ups of one call. It does not see later changes.
pub struct Areas {
    maps: BufReader<File>,
    /// Kernels before 6.11 cannot be asked for one address, so their list is read as far as needed.
    listed: Vec<Area>,
}

fn unreadable(error: io::Error) -> Error {
    Error::System(format!("could not check the memory in {MAPS}: {error}"))
}

impl Areas {
    /// `None` where `/proc` is not mounted, or is forbidden.
    pub fn open() -> Result<Option<Self>> {
        match File::open(MAPS) {
            Ok(maps) => Ok(Some(Self { maps: BufReader::new(maps), listed: Vec::new() })),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::PermissionDenied => Ok(None),
                _ => Err(unreadable(error)),
            },
        }
    }

    pub fn around(&mut self, address: u64) -> Result<Option<Area>> {
        match self.query(address) {
            Ok(area) => Ok(Some(area)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(_) => self.read_up_to(address).map_err(unreadable),
        }
    }

    fn query(&self, address: u64) -> io::Result<Area> {
        let mut name = [0u8; libc::PATH_MAX as usize];
        // SAFETY: the struct has only integers.
        let mut query: libc::procmap_query = unsafe { std::mem::zeroed() };
        query.size = size_of_val(&query) as u64;
        query.query_addr = address;
        query.vma_name_size = name.len() as u32;
        query.vma_name_addr = name.as_mut_ptr() as u64;
        const QUERY: Opcode = libc::PROCMAP_QUERY as Opcode;
        // SAFETY: the request takes this struct, and the kernel writes only it and `name`, within the
        // sizes given.
        unsafe { ioctl(self.maps.get_ref(), Updater::<QUERY, _>::new(&mut query)) }?;
        let has = |flag| query.vma_flags & flag as u64 != 0;
        // The size counts the NUL, and is 0 for an area with no name.
        let name = &name[..query.vma_name_size.saturating_sub(1) as usize];
        Ok(Area {
            range: query.vma_start..query.vma_end,
            readable: has(libc::PROCMAP_QUERY_VMA_READABLE),
            writable: has(libc::PROCMAP_QUERY_VMA_WRITABLE),
            shared: has(libc::PROCMAP_QUERY_VMA_SHARED),
            offset: query.vma_offset,
            file: FileId { device: makedev(query.dev_major, query.dev_minor), inode: query.inode },
            name: OsStr::from_bytes(name).into(),
        })
    }

    fn read_up_to(&mut self, address: u64) -> io::Result<Option<Area>> {
        let mut line = Vec::new();
        while self.listed.last().is_none_or(|last| last.range.end <= address)
            && self.maps.read_until(b'\n', &mut line)? > 0
        {
            self.listed.push(parse(&line).ok_or(ErrorKind::InvalidData)?);
            line.clear();
        }
        let next = self.listed.partition_point(|area| area.range.end <= address);
        Ok(self.listed.get(next).filter(|area| area.range.contains(&address)).cloned())
    }
}

/// A line has the range, the permissions, the offset, the device, the inode, and a name of any bytes.
fn parse(line: &[u8]) -> Option<Area> {
    let mut fields = line.trim_ascii_end().splitn(6, |byte| *byte == b' ');
    let mut word = || str::from_utf8(fields.next()?).ok();
    let hex = |digits| u64::from_str_radix(digits, 16).ok();
    let (start, end) = word()?.split_once('-')?;
    let permissions = word()?;
    let offset = hex(word()?)?;
    let (major, minor) = word()?.split_once(':')?;
    let inode = word()?.parse().ok()?;
    Some(Area {
        range: hex(start)?..hex(end)?,
        readable: permissions.contains('r'),
        writable: permissions.contains('w'),
        shared: permissions.contains('s'),
        offset,
        file: FileId { device: makedev(hex(major)? as u32, hex(minor)? as u32), inode },
        name: OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_spaces_and_need_not_be_text() {
        let area = parse(b"1000-3000 r--s 0000a000 fe:101 77       /a b/\xff (deleted)\n").unwrap();
        let expected = Area {
            range: 0x1000..0x3000,
            readable: true,
            writable: false,
            shared: true,
            offset: 0xa000,
            file: FileId { device: makedev(0xfe, 0x101), inode: 77 },
            name: OsStr::from_bytes(b"/a b/\xff (deleted)").into(),
        };
        assert_eq!(area, expected);
        assert_eq!(parse(b"1000-2000 rw-p 00000000 00:00 0 \n").unwrap().name, PathBuf::new());
    }
}
