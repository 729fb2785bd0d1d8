//! Ranges of files as memory. A file that kvlift makes holds raw block bytes, and then a stamp.

use super::stamp::Stamp;
use super::{Memory, Storage};
use crate::error::{Error, Result, bail};
use crate::layout::{Layout, Plane};
use crate::sys::file::{Alignment, File, Gaps, OpenMode, Openers, STAMP_BYTES, Section, Stamped};
use std::path::Path;
use std::sync::Arc;

/// In a file that kvlift makes, each allocation is padded to this. Stored pools depend on it.
const ALLOCATION_GRAIN: u64 = 4096;
/// Reading and rewriting a longer gap costs more than a further system call.
const LONGEST_GAP: u64 = 32 << 10;

/// A pool's file, and how it is accessed.
pub type PoolFile = Arc<Section>;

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
        Ok(Self::in_file(Arc::new(file), None, offset, size))
    }

    fn in_file(file: Arc<File>, stamped: Option<Arc<Stamped>>, address: u64, size: u64) -> Self {
        Self { file: Some(file), stamped, ..Self::borrowed(Storage::File, address, size) }
    }
}

/// The layout's allocations, end to end in the file at `path`.
pub fn open_file(path: &Path, layout: &Layout, mode: OpenMode) -> Result<Vec<Arc<Memory>>> {
    let mut starts = Vec::new();
    let mut data_bytes = 0;
    for size in layout.allocations() {
        starts.push(data_bytes);
        data_bytes += size.next_multiple_of(ALLOCATION_GRAIN);
    }
    let stamp_of = |generation| Stamp::new(layout, &starts, data_bytes, generation);
    File::open(path, mode, |file, openers| {
        let found = find_stamp(&file, path, mode, openers, data_bytes, stamp_of)?;
        let stamped = Arc::new(watch(&file, data_bytes, found)?);
        let file = Arc::new(file);
        let memory = |(start, size): (&u64, &u64)| {
            let size = size.next_multiple_of(ALLOCATION_GRAIN);
            Arc::new(Memory::in_file(file.clone(), Some(stamped.clone()), *start, size))
        };
        Ok(starts.iter().zip(layout.allocations()).map(memory).collect())
    })
}

enum Found {
    /// The file's own stamp.
    Stamped(Stamp),
    /// The stamp that its first write will give it.
    Unstamped(Stamp),
}

/// Checks the file against the layout, or makes an empty one a pool. A file with contents keeps them.
fn find_stamp(
    file: &File,
    path: &Path,
    mode: OpenMode,
    openers: Openers,
    data_bytes: u64,
    stamp_of: impl Fn(u128) -> Stamp,
) -> Result<Found> {
    // A writer stamps a file before it has the stamp remembered, so the size is read second.
    let remembered = file.remembered_stamp();
    let size = file.size()?;
    // All who may stamp a file at once give it the same generation, so each accepts the others' stamp.
    let wanted = stamp_of(file.identity.1.into());
    if size == 0 && mode == OpenMode::CreateOrReopen {
        let stamp = match (openers, remembered) {
            (Openers::LockedOut, _) => stamp_of(new_generation()?),
            // An emptied file keeps its inode, and must not pass for the pool that it was.
            (Openers::Unknown, Some(former)) => stamp_of(Stamp(former).next_generation()),
            (Openers::Unknown, None) => wanted,
        };
        file.initialize(path, data_bytes, &stamp.0)?;
        return Ok(Found::Stamped(stamp));
    }

    let name = &path.display().to_string();
    // Only a file with no stamp is a whole number of grains, so no block can pass for a stamp.
    if !size.is_multiple_of(ALLOCATION_GRAIN)
        && let Some(offset) = size.checked_sub(STAMP_BYTES as u64)
        && let Some(bytes) = file.stamp_at(offset)?
    {
        let stamp = Stamp::parse(bytes, offset, name)?;
        stamp.check_layout(&wanted, name)?;
        if mode != OpenMode::ReadOnly && remembered != Some(bytes) {
            file.remember_stamp(&bytes);
        }
        return Ok(Found::Stamped(stamp));
    }

    let stamped_size = data_bytes + STAMP_BYTES as u64;
    if size != data_bytes && size != stamped_size {
        bail!(
            ShapeMismatch,
            "{name} has {size} bytes and no stamp, but a pool of this layout has {data_bytes} and a \
             stamp of {STAMP_BYTES}"
        );
    }
    // A file may have lost only its stamp, or have been overwritten by a pool that has none.
    let has_lost_blocks =
        |former| Stamp(former).check_layout(&wanted, name).is_err() || !file.is_written_up_to(size);
    if size == stamped_size || remembered.is_some_and(has_lost_blocks) {
        bail!(
            BadFormat,
            "{name} has lost its stamp, as a truncated file does: remove it to start a new pool"
        );
    }
    Ok(Found::Unstamped(wanted))
}

fn new_generation() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::System(format!("could not get random bytes: {error}")))?;
    Ok(u128::from_le_bytes(bytes))
}

fn watch(file: &File, data_bytes: u64, found: Found) -> Result<Stamped> {
    let (Found::Stamped(own) | Found::Unstamped(own)) = found;
    let name = file.name.clone();
    let judge = move |bytes: &_| {
        let stamp = Stamp::parse(*bytes, data_bytes, &name)?;
        if !stamp.has_generation_of(&own) {
            bail!(
                Io,
                "{name} became another pool while it was open, so this one's blocks are lost"
            );
        }
        stamp.check_layout(&own, &name)
    };
    Stamped::new(file, data_bytes, own.0, matches!(found, Found::Stamped(_)), Box::new(judge))
}

pub(super) fn check_is_one(memories: &[Arc<Memory>]) -> Result<()> {
    let Some(file) = &memories[0].file else { return Ok(()) };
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
    Ok(())
}

/// `None` unless the memories are in a file. Each is large enough for its allocation.
pub(super) fn pool_file(layout: &Layout, memories: &[Arc<Memory>]) -> Result<Option<PoolFile>> {
    let Some(file) = memories[0].file.clone() else { return Ok(None) };
    // Direct I/O is slow on parts of sectors, so whole blocks should have none. Nor may a page be
    // shared with a neighbour, which the page cache would write back whole.
    let owns_its_sectors = |&Alignment { sector, .. }: &Alignment| {
        let fits = |(memory, needed): (&Arc<Memory>, &u64)| {
            let page = sector.max(ALLOCATION_GRAIN);
            memory.address.is_multiple_of(page) && needed.next_multiple_of(page) <= memory.size
        };
        layout.steps_by(sector) && memories.iter().zip(layout.allocations()).all(fits)
    };
    let direct = file.alignment().filter(owns_its_sectors);
    let mut starts: Vec<u64> = memories.iter().map(|memory| memory.address).collect();
    starts.sort_unstable();
    let ends =
        memories.iter().zip(layout.allocations()).map(|(memory, size)| memory.address + size);
    let range = starts[0]..ends.fold(0, u64::max);
    let stamped = memories[0].stamped.clone();
    let is_dense =
        layout.block_bytes() * u64::from(layout.blocks) == layout.allocations().iter().sum::<u64>();
    let gaps = Gaps {
        limit: direct.filter(|direct| direct.sector > 1).map_or(0, |_| gap_limit(layout)),
        // A named kind's gaps are padding.
        are_own: stamped.is_some() || is_dense || layout.config().is_some(),
        starts,
    };
    Section::new(file, stamped, range, direct, gaps).map(|section| Some(Arc::new(section)))
}

/// One step of a plane's outer axis: a token with all its heads, or a head with all its tokens. Only
/// selections along the inner axis have shorter runs, and they leave shorter gaps.
///
/// All who write one file must agree on this, so it depends only on where the cells lie, and never changes.
fn gap_limit(layout: &Layout) -> u64 {
    let planes = || {
        (0..layout.layers)
            .flat_map(|layer| (0..layout.roles).map(move |role| layout.plane(layer, role)))
    };
    let outer_step = |Plane { shape, .. }: &Plane| shape.token_stride.max(shape.head_stride);
    let region = |Plane { shape, .. }: &Plane| {
        u64::from(layout.tokens / shape.tokens_per_cell) * u64::from(layout.heads) * shape.cell
    };
    // No run of a whole block is shorter than the limit, so whole blocks take no lock.
    let block_bytes = layout.block_bytes();
    let is_block_major = planes().all(|plane| plane.shape.block_stride >= block_bytes);
    let shortest_run =
        if is_block_major { block_bytes } else { planes().map(region).fold(u64::MAX, u64::min) };
    planes().map(outer_step).fold(0, u64::max).min(shortest_run).min(LONGEST_GAP)
}
