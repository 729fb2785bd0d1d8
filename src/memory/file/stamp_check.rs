//! Checks that a file opened by its path is still the one that was opened. Its stamp follows its
//! blocks, so any truncation destroys it. A file that came with none gets one at its first write.

use super::stamp::{STAMP_BYTES, Stamp};
use super::stamp_io;
use crate::error::{Error, Result, bail};
use crate::sys::file::{Canary, File, space};
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

/// A pool's stamp, when its file was opened.
pub enum InitialStamp {
    /// The file has this one.
    Present(Stamp),
    /// The file has none, and its first write will give it this one.
    Pending(Stamp),
}

pub struct StampCheck {
    /// Where the blocks end and the stamp starts.
    pub offset: u64,
    /// Has the pool's generation and layout. It is what is written if the file has no stamp.
    expected: Stamp,
    /// Once the file has had a stamp, it must keep it.
    seen: OnceLock<Stamp>,
    tried_to_stamp: OnceLock<()>,
    /// Covers a file with no stamp, and one that is overwritten by a copy of itself.
    canary: Option<Canary>,
    failure: OnceLock<Error>,
}

impl StampCheck {
    pub fn new(file: &File, offset: u64, initial: InitialStamp) -> Result<Self> {
        let (InitialStamp::Present(expected) | InitialStamp::Pending(expected)) = initial;
        let is_present = matches!(initial, InitialStamp::Present(_));
        Ok(Self {
            offset,
            expected,
            seen: if is_present { expected.into() } else { OnceLock::new() },
            tried_to_stamp: OnceLock::new(),
            canary: Canary::new(file, if is_present { offset } else { offset - 1 })?,
            failure: OnceLock::new(),
        })
    }

    fn was_truncated(&self) -> bool {
        self.canary.as_ref().is_some_and(|canary| !canary.is_intact())
    }

    /// Does not wait for the disk. False means that only `check` can tell.
    pub fn passes_at_once(&self, file: &File) -> bool {
        if self.failure.get().is_some() {
            return false;
        }
        let is_unchanged = match self.seen.get() {
            Some(seen) => stamp_io::is_cached_at(file, self.offset, seen),
            None => file.size() == Ok(self.offset),
        };
        is_unchanged && !self.was_truncated()
    }

    /// A file that has failed this fails it for good.
    pub fn check(&self, file: &File) -> Result<()> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        // Another thread may stamp the file meanwhile, so this is read before the file is.
        let seen = self.seen.get();
        let mut result = if seen.is_none() && file.size()? == self.offset {
            Ok(())
        } else {
            match stamp_io::read(file, self.offset)? {
                Some(found) if seen == Some(&found) => Ok(()),
                Some(found) => self.accept(found, &file.name),
                None => Err(lost(file)),
            }
        };
        if self.was_truncated() {
            result = Err(lost(file));
        }
        result.map_err(|error| self.failure.get_or_init(|| Error::Io(error.to_string())).clone())
    }

    /// Takes a stamp that has appeared in the file, if it is of the pool's generation and layout.
    fn accept(&self, found: Stamp, name: &str) -> Result<()> {
        found.validate(self.offset, name)?;
        if !found.has_generation_of(&self.expected) {
            bail!(
                Io,
                "{name} became another pool while it was open, so this one's blocks are lost"
            );
        }
        found.check_layout(&self.expected, name)?;
        let _ = self.seen.set(found);
        Ok(())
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
            let is_written = space::check_size_limit(self.offset + STAMP_BYTES as u64).is_ok()
                && file.buffered.write_all_at(&self.expected.0, self.offset).is_ok();
            if is_written && file.sync().is_ok() {
                stamp_io::write_copy(file, &self.expected);
            }
            self.erase_stamp_if_truncated(file);
        });
        self.check(file)
    }

    /// For after a write. If the file was truncated meanwhile, the write may have grown it to pass
    /// for one that never had a stamp, or have landed in the blocks of a new pool. Erasing the stamp
    /// and its copy makes the file's other users fail.
    pub fn erase_stamp_if_truncated(&self, file: &File) {
        if !self.was_truncated() {
            return;
        }
        let zeros = Stamp([0; STAMP_BYTES]);
        stamp_io::write_copy(file, &zeros);
        if let Ok(size) = file.size()
            && let Some(offset) = size.checked_sub(STAMP_BYTES as u64)
            && let Ok(Some(_)) = stamp_io::read(file, offset)
        {
            let _ = file.buffered.write_all_at(&zeros.0, offset);
        }
    }
}

fn lost(file: &File) -> Error {
    Error::Io(format!(
        "{} was truncated or overwritten while it was open, so none of its blocks can be trusted",
        file.name
    ))
}
