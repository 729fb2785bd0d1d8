//! Chooses how a pool's file is accessed: with direct I/O or through the page cache, and which gaps
//! between short runs one system call may cover.

use super::open::ALLOCATION_GRAIN;
use crate::layout::{Layout, Plane};
use crate::sys::file::{Alignment, File};
use std::ops::Range;

/// Reading and rewriting a longer gap costs more than a further system call.
const LONGEST_GAP: u64 = 32 << 10;

pub struct Access {
    /// Present if the pool uses direct I/O.
    pub direct: Option<Alignment>,
    pub gaps: Gaps,
    /// From the pool's first byte to its last.
    pub range: Range<u64>,
}

/// Which gaps between short runs direct I/O reads, and writes back, to move many runs at once.
pub struct Gaps {
    /// Only shorter gaps are crossed. A shorter run could lie in another writer's gap, so it is
    /// written under a lock even if it is whole sectors.
    pub limit: u64,
    /// False if a gap may have bytes of something else, whose writer takes no lock.
    pub are_own: bool,
    /// Where the pool's memories start, ascending. What lies between them is not ours.
    pub starts: Vec<u64>,
}

/// `memories` has a range of the file for each of the layout's allocations, large enough for it.
/// `is_whole_file` says that the file holds nothing but the pool.
pub fn choose_access(
    file: &File,
    layout: &Layout,
    memories: &[Range<u64>],
    is_whole_file: bool,
) -> Access {
    let direct =
        file.alignment().filter(|direct| owns_its_sectors(layout, memories, direct.sector));
    let mut starts = Vec::new();
    let mut end = 0;
    for (memory, needed) in memories.iter().zip(layout.allocations()) {
        starts.push(memory.start);
        end = end.max(memory.start + needed);
    }
    starts.sort_unstable();
    let range = starts[0]..end;
    let limit = match direct {
        Some(direct) if direct.sector > 1 => gap_limit(layout),
        _ => 0,
    };
    let is_dense =
        layout.block_bytes() * u64::from(layout.blocks) == layout.allocations().iter().sum::<u64>();
    // In a layout of a named kind, the gaps are padding.
    let are_own = is_whole_file || is_dense || layout.config().is_some();
    Access { direct, gaps: Gaps { limit, are_own, starts }, range }
}

/// Direct I/O is slow on parts of sectors, so whole blocks should have none. Nor may a page be
/// shared with a neighbour, which the page cache would write back whole.
fn owns_its_sectors(layout: &Layout, memories: &[Range<u64>], sector: u64) -> bool {
    let page = sector.max(ALLOCATION_GRAIN);
    layout.steps_by(sector)
        && memories.iter().zip(layout.allocations()).all(|(memory, needed)| {
            memory.start.is_multiple_of(page)
                && needed.next_multiple_of(page) <= memory.end - memory.start
        })
}

/// One step of a plane's outer axis: a token with all its heads, or a head with all its tokens. Only
/// selections along the inner axis have shorter runs, and they leave shorter gaps.
///
/// All who write one file must agree on this, so it depends only on where the cells lie, and never changes.
fn gap_limit(layout: &Layout) -> u64 {
    let block_bytes = layout.block_bytes();
    let mut outer_step = 0;
    let mut smallest_region = u64::MAX;
    let mut is_block_major = true;
    for Plane { shape, .. } in layout.present_planes() {
        let cells = u64::from(layout.tokens / shape.tokens_per_cell) * u64::from(layout.heads);
        outer_step = outer_step.max(shape.token_stride).max(shape.head_stride);
        smallest_region = smallest_region.min(cells * shape.cell);
        is_block_major &= shape.block_stride >= block_bytes;
    }
    // No run of a whole block is shorter than the limit, so whole blocks take no lock.
    let shortest_run = if is_block_major { block_bytes } else { smallest_region };
    outer_step.min(shortest_run).min(LONGEST_GAP)
}
