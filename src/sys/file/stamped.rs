//! Checks that a file opened by its path is still the one that was opened. Its stamp follows its
//! blocks, so any truncation destroys it. A file that came with none gets one at its first write.
//!
//! The stamp is opaque here: `memory::stamp` has its format.

use super::canary::Canary;
use super::{File, create};
use crate::error::{Error, Result};
use rustix::fs::XattrFlags;
use rustix::io::ReadWriteFlags;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

pub const STAMP_BYTES: usize = 224;
pub type StampBytes = [u8; STAMP_BYTES];

/// Every stamp ends with this.
pub const STAMP_MAGIC: &[u8; 8] = b"kvliftfp";

/// A copy of the stamp, which outlasts a truncation. It tells a file that lost its stamp from one
/// that never had any.
const ATTRIBUTE: &str = "user.kvlift.stamp";

/// Says whether a stamp that appears in the file is of the pool's generation and layout.
type Judge = Box<dyn Fn(&StampBytes) -> Result<()> + Send + Sync>;

pub struct Stamped {
    /// Where the blocks end and the stamp starts.
    pub offset: u64,
    /// What to write if the file has no stamp.
    own: StampBytes,
    judge: Judge,
    /// Once the file has had a stamp, it must keep it.
    seen: OnceLock<StampBytes>,
    tried_to_stamp: OnceLock<()>,
    /// Covers a file with no stamp, and one that is overwritten by a copy of itself.
    canary: Option<Canary>,
    failure: OnceLock<Error>,
}

impl Stamped {
    /// `own` is the stamp that the file has at `offset`, or with `is_present` false the one to give it.
    pub fn new(
        file: &File,
        offset: u64,
        own: StampBytes,
        is_present: bool,
        judge: Judge,
    ) -> Result<Self> {
        Ok(Self {
            offset,
            own,
            judge,
            seen: if is_present { own.into() } else { OnceLock::new() },
            tried_to_stamp: OnceLock::new(),
            canary: Canary::new(file, if is_present { offset } else { offset - 1 })?,
            failure: OnceLock::new(),
        })
    }

    fn was_cut(&self) -> bool {
        self.canary.as_ref().is_some_and(|canary| !canary.is_intact())
    }

    /// Does not wait for the disk. False means that only `check` can tell.
    pub fn passes_at_once(&self, file: &File) -> bool {
        let is_unchanged = || match self.seen.get() {
            Some(seen) => {
                let mut found = [0; STAMP_BYTES];
                let buffers = &mut [IoSliceMut::new(&mut found)];
                let read = rustix::io::preadv2(
                    &file.buffered,
                    buffers,
                    self.offset,
                    ReadWriteFlags::NOWAIT,
                );
                read == Ok(STAMP_BYTES) && found == *seen
            }
            None => file.size() == Ok(self.offset),
        };
        self.failure.get().is_none() && is_unchanged() && !self.was_cut()
    }

    /// A file that has failed this fails it for good.
    pub fn check(&self, file: &File) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        // Another thread may stamp the file meanwhile, so this comes before the look at it.
        let seen = self.seen.get();
        let lost = || {
            Err(Error::Io(format!(
                "{} was truncated or overwritten while it was open, so none of its blocks can be trusted",
                file.name
            )))
        };
        let verdict = if seen.is_none() && file.size()? == self.offset {
            Ok(())
        } else {
            match file.stamp_at(self.offset)? {
                Some(found) if seen == Some(&found) => Ok(()),
                Some(found) => (self.judge)(&found).inspect(|()| _ = self.seen.set(found)),
                None => lost(),
            }
        };
        let verdict = if self.was_cut() { lost() } else { verdict };
        verdict.map_err(|error| self.failure.get_or_init(|| Error::Io(error.to_string())).clone())
    }

    pub fn awaits_stamp(&self) -> bool {
        self.seen.get().is_none() && self.tried_to_stamp.get().is_none()
    }

    /// As `check`, and stamps a file that has no stamp. If there is no room, the file does without.
    ///
    /// This takes no lock, since a stream may be waiting: all who stamp one file write the same bytes.
    pub fn prepare_write(&self, file: &File) -> Result<()> {
        self.check(file)?;
        if !self.awaits_stamp() {
            return Ok(());
        }
        self.tried_to_stamp.get_or_init(|| {
            let is_written = create::check_size_limit(self.offset + STAMP_BYTES as u64).is_ok()
                && file.buffered.write_all_at(&self.own, self.offset).is_ok();
            if is_written && file.sync().is_ok() {
                file.remember_stamp(&self.own);
            }
            self.void_if_cut(file);
        });
        self.check(file)
    }

    /// For after a write. If the file was cut meanwhile, the write may have grown it to pass for one
    /// that never had a stamp, or have landed in the blocks of a new pool. This makes its other users fail.
    pub fn void_if_cut(&self, file: &File) {
        if !self.was_cut() {
            return;
        }
        let void = [0; STAMP_BYTES];
        file.remember_stamp(&void);
        if let Some(offset) = file.size().ok().and_then(|size| size.checked_sub(STAMP_BYTES as u64))
            && let Ok(Some(_)) = file.stamp_at(offset)
        {
            let _ = file.buffered.write_all_at(&void, offset);
        }
    }
}

impl File {
    /// The bytes at `offset`, if the file has them and they end as a stamp does.
    pub fn stamp_at(&self, offset: u64) -> Result<Option<StampBytes>> {
        let mut found = [0; STAMP_BYTES];
        match self.buffered.read_exact_at(&mut found, offset) {
            Ok(()) => Ok(found.ends_with(STAMP_MAGIC).then_some(found)),
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(None),
            Err(error) => Err(Error::Io(format!("could not read {}'s stamp: {error}", self.name))),
        }
    }

    /// Does nothing on a file system with no extended attributes.
    pub fn remember_stamp(&self, stamp: &StampBytes) {
        let _ = rustix::fs::fsetxattr(&self.buffered, ATTRIBUTE, stamp, XattrFlags::empty());
    }

    pub fn remembered_stamp(&self) -> Option<StampBytes> {
        let mut found = [0; STAMP_BYTES];
        let size = rustix::fs::fgetxattr(&self.buffered, ATTRIBUTE, &mut found[..]);
        (size == Ok(STAMP_BYTES)).then_some(found)
    }
}
