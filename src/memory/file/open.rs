//! Opens a pool by its path. Its file holds the layout's allocations end to end, and then a stamp.

use super::create::{self, OpenMode, OtherOpeners};
use super::stamp::{STAMP_BYTES, Stamp};
use super::stamp_check::{InitialStamp, StampCheck};
use super::stamp_io;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::sys::file::File;
use crate::sys::random;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

/// In a file that kvlift makes, each allocation is padded to this. Stored pools depend on it.
pub const ALLOCATION_GRAIN: u64 = 4096;

pub struct OpenedPool {
    pub file: File,
    pub stamp_check: StampCheck,
    /// The bytes of each of the layout's allocations, with its padding.
    pub allocations: Vec<Range<u64>>,
}

pub fn open_pool(path: &Path, layout: &Layout, mode: OpenMode) -> Result<OpenedPool> {
    let mut allocations = Vec::new();
    let mut data_bytes = 0;
    for size in layout.allocations() {
        let start = data_bytes;
        data_bytes += size.next_multiple_of(ALLOCATION_GRAIN);
        allocations.push(start..data_bytes);
    }
    let starts = allocations.iter().map(|allocation| allocation.start).collect();
    let wanted = WantedPool { path, mode, layout, starts, data_bytes };
    create::open_locked(path, mode, |file, others| {
        let stamp = wanted.find_stamp(&file, others)?;
        let stamp_check = StampCheck::new(&file, data_bytes, stamp)?;
        Ok(OpenedPool { file, stamp_check, allocations })
    })
}

/// The pool that the caller asked for.
struct WantedPool<'a> {
    path: &'a Path,
    mode: OpenMode,
    layout: &'a Layout,
    /// The offset of each allocation.
    starts: Vec<u64>,
    /// The size of all allocations, and so the offset of the stamp.
    data_bytes: u64,
}

impl WantedPool<'_> {
    fn stamp(&self, generation: u128) -> Stamp {
        Stamp::new(self.layout, &self.starts, self.data_bytes, generation)
    }

    /// Checks the file against the layout, or makes an empty one a pool. A file with contents keeps them.
    fn find_stamp(&self, file: &File, others: OtherOpeners) -> Result<InitialStamp> {
        // A writer stamps a file before it writes the stamp's copy, so the size is read second.
        let copy = stamp_io::read_copy(file);
        let size = file.size()?;
        // All who may stamp a file at once give it the same generation, so each accepts the others' stamp.
        let wanted = self.stamp(file.id.inode.into());
        if size == 0 && self.mode == OpenMode::CreateOrReopen {
            let stamp = match (others, copy) {
                (OtherOpeners::LockedOut, _) => self.stamp(random::number()?),
                // An emptied file keeps its inode, and must not pass for the pool that it was.
                (OtherOpeners::Unknown, Some(former)) => self.stamp(former.next_generation()),
                (OtherOpeners::Unknown, None) => wanted,
            };
            create::initialize(file, self.path, self.data_bytes, &stamp)?;
            return Ok(InitialStamp::Present(stamp));
        }

        let name = &self.path.display().to_string();
        // Only a file with no stamp is a whole number of grains, so no block can pass for a stamp.
        if !size.is_multiple_of(ALLOCATION_GRAIN)
            && let Some(offset) = size.checked_sub(STAMP_BYTES as u64)
            && let Some(stamp) = stamp_io::read(file, offset)?
        {
            stamp.validate(offset, name)?;
            stamp.check_layout(&wanted, name)?;
            if self.mode != OpenMode::ReadOnly && copy != Some(stamp) {
                stamp_io::write_copy(file, &stamp);
            }
            return Ok(InitialStamp::Present(stamp));
        }

        let data_bytes = self.data_bytes;
        let stamped_size = data_bytes + STAMP_BYTES as u64;
        if size != data_bytes && size != stamped_size {
            bail!(
                ShapeMismatch,
                "{name} has {size} bytes and no stamp, but a pool of this layout has {data_bytes} and a \
                 stamp of {STAMP_BYTES}"
            );
        }
        // A file may have lost only its stamp, or have been overwritten by a pool that has none.
        let has_lost_blocks = |former: Stamp| {
            former.check_layout(&wanted, name).is_err() || !is_written_up_to(file, size)
        };
        if size == stamped_size || copy.is_some_and(has_lost_blocks) {
            bail!(
                BadFormat,
                "{name} has lost its stamp, as a truncated file does: remove it to start a new pool"
            );
        }
        Ok(InitialStamp::Pending(wanted))
    }
}

/// False if the file may have been truncated and grown again, which leaves a hole or zeros at the end.
fn is_written_up_to(file: &File, end: u64) -> bool {
    let mut last = [0];
    file.buffered.read_exact_at(&mut last, end - 1).is_ok()
        && last != [0]
        && file.holes(0..end).is_empty()
}
