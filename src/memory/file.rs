//! Ranges of files as memory. A file pool holds raw block bytes and no header.

use super::{Memory, Storage};
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::sys::disk::{Alignment, File, OpenMode};
use std::path::Path;
use std::sync::Arc;

/// In a file that kvlift makes, each allocation is padded to this. Stored pools depend on it.
const ALLOCATION_GRAIN: u64 = 4096;

impl Memory {
    pub fn register_file(fd: i32, offset: u64, size: u64) -> Result<Self> {
        if size == 0 {
            bail!(InvalidArgument, "size is 0, but must be at least 1");
        }
        let file = File::adopt(fd)?;
        let (name, found) = (&file.name, file.size()?);
        if offset.checked_add(size).is_none_or(|end| end > found) {
            bail!(
                OutOfRange,
                "offset is {offset} and size is {size}, but {name} has {found} bytes"
            );
        }
        Ok(Self::in_file(Arc::new(file), offset, size))
    }

    fn in_file(file: Arc<File>, address: u64, size: u64) -> Self {
        Self { file: Some(file), ..Self::borrowed(Storage::File, address, size) }
    }
}

/// The layout's allocations, end to end in the file at `path`.
pub fn open_file(path: &Path, layout: &Layout, mode: OpenMode) -> Result<Vec<Arc<Memory>>> {
    let sizes = || layout.allocations().iter().map(|size| size.next_multiple_of(ALLOCATION_GRAIN));
    let (file, mut end) = (Arc::new(File::open(path, sizes().sum(), mode)?), 0);
    let next = |size| {
        end += size;
        Arc::new(Memory::in_file(file.clone(), end - size, size))
    };
    Ok(sizes().map(next).collect())
}

/// A pool's file, and how it is accessed.
#[derive(Clone)]
pub struct PoolFile {
    pub file: Arc<File>,
    /// Present if the pool uses direct I/O, which then all of its transfers do: the kernel does not
    /// keep direct and buffered writes to neighbouring bytes apart.
    pub direct: Option<Alignment>,
}

impl PoolFile {
    /// `None` unless the first memory is in a file.
    pub(super) fn of(layout: &Layout, memories: &[Arc<Memory>]) -> Result<Option<Self>> {
        let Some(file) = memories[0].file.clone() else { return Ok(None) };
        for (index, other) in memories
            .iter()
            .enumerate()
            .filter_map(|(index, memory)| Some((index, memory.file.as_ref()?)))
        {
            if other.identity != file.identity {
                bail!(
                    Unsupported,
                    "memories[{index}] is in {}, but memories[0] is in {}: a pool has one file",
                    other.name,
                    file.name
                );
            }
        }
        // Direct I/O is slow on parts of sectors, so whole blocks should have none. Nor may a page be
        // shared with a neighbour, which the page cache would write back whole.
        let owns_its_sectors = |&Alignment { sector, .. }: &Alignment| {
            let fits = |(memory, needed): (&Arc<Memory>, &u64)| {
                let page = sector.max(ALLOCATION_GRAIN);
                memory.address.is_multiple_of(page) && needed.next_multiple_of(page) <= memory.size
            };
            layout.steps_by(sector) && memories.iter().zip(layout.allocations()).all(fits)
        };
        Ok(Some(Self { direct: file.alignment().filter(owns_its_sectors), file }))
    }
}
