//! Reads a file's stamp, and keeps a copy of it in an extended attribute. The copy outlasts a
//! truncation, and so tells a file that lost its stamp from one that never had any.

use super::stamp::{STAMP_BYTES, STAMP_MAGIC, Stamp};
use crate::error::{Result, bail};
use crate::sys::file::File;
use rustix::fs::XattrFlags;
use rustix::io::ReadWriteFlags;
use std::io::{ErrorKind, IoSliceMut};
use std::os::unix::fs::FileExt;

const ATTRIBUTE: &str = "user.kvlift.stamp";

/// The bytes at `offset`, if the file has them and they end as a stamp does. They may be damaged.
pub fn read(file: &File, offset: u64) -> Result<Option<Stamp>> {
    let mut found = [0; STAMP_BYTES];
    match file.buffered.read_exact_at(&mut found, offset) {
        Ok(()) if found.ends_with(STAMP_MAGIC) => Ok(Some(Stamp(found))),
        Ok(()) => Ok(None),
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
        Err(error) => bail!(Io, "could not read {}'s stamp: {error}", file.name),
    }
}

/// Whether the page cache has `stamp` at `offset`. This never waits for the disk.
pub fn is_cached_at(file: &File, offset: u64, stamp: &Stamp) -> bool {
    let mut found = [0; STAMP_BYTES];
    let buffers = &mut [IoSliceMut::new(&mut found)];
    let read = rustix::io::preadv2(&file.buffered, buffers, offset, ReadWriteFlags::NOWAIT);
    read == Ok(STAMP_BYTES) && found == stamp.0
}

/// Does nothing on a file system with no extended attributes.
pub fn write_copy(file: &File, stamp: &Stamp) {
    let _ = rustix::fs::fsetxattr(&file.buffered, ATTRIBUTE, &stamp.0, XattrFlags::empty());
}

pub fn read_copy(file: &File) -> Option<Stamp> {
    let mut found = [0; STAMP_BYTES];
    match rustix::fs::fgetxattr(&file.buffered, ATTRIBUTE, &mut found[..]) {
        Ok(STAMP_BYTES) => Some(Stamp(found)),
        _ => None,
    }
}
