//! Finds the parts of a new pool's memories that its layout uses, and refuses any that overlap.

use super::range::Memory;
use super::view::View;
use crate::error::{Result, bail};
use crate::layout::Layout;
use std::ops::Range;
use std::sync::Arc;

/// A part of `memories[memory]`. Errors name the index.
struct Used<T> {
    part: T,
    memory: usize,
}

/// The addresses that the layout uses in each memory, ascending, if they fit and do not overlap.
pub fn spans(layout: &Layout, memories: &[Arc<Memory>]) -> Result<Vec<Range<u64>>> {
    let first = memories[0].storage;
    let mut spans = Vec::new();
    for (index, (memory, &needed)) in memories.iter().zip(layout.allocations()).enumerate() {
        let Memory { storage, address, size, .. } = **memory;
        if storage != first {
            bail!(
                InvalidArgument,
                "memories[{index}] is {storage} memory, but memories[0] is {first} memory"
            );
        }
        if size < needed {
            bail!(
                InvalidArgument,
                "memories[{index}] has {size} bytes, but the layout needs {needed}"
            );
        }
        spans.push(Used { part: address..address + needed, memory: index });
    }
    spans.sort_by_key(|span| span.part.start);
    for (earlier, later) in spans.iter().zip(&spans[1..]) {
        if later.part.start < earlier.part.end {
            bail!(
                Overlap,
                "memories[{}] and memories[{}] overlap, at address {:#x}",
                earlier.memory,
                later.memory,
                later.part.start
            );
        }
    }
    Ok(spans.into_iter().map(|span| span.part).collect())
}

/// The mapped parts of the used spans, ascending, if no two are mappings of the same bytes.
pub fn views(layout: &Layout, memories: &[Arc<Memory>]) -> Result<Vec<View>> {
    let mut views = Vec::new();
    for (index, (memory, &needed)) in memories.iter().zip(layout.allocations()).enumerate() {
        let span = memory.address..memory.address + needed;
        for view in &memory.mapped {
            if let Some(part) = view.within(&span) {
                views.push(Used { part, memory: index });
            }
        }
    }
    views.sort_by_key(|view| view.part.start);
    // Of the shared views so far, and of the private ones, the one that reaches furthest.
    let mut furthest_shared: Option<&Used<View>> = None;
    let mut furthest_private: Option<&Used<View>> = None;
    for view in &views {
        for earlier in [furthest_shared, furthest_private].into_iter().flatten() {
            check_disjoint(earlier, view)?;
        }
        let furthest = if view.part.private { &mut furthest_private } else { &mut furthest_shared };
        if furthest.is_none_or(|kept| kept.part.positions().end < view.part.positions().end) {
            *furthest = Some(view);
        }
    }
    views.sort_by_key(|view| view.part.addresses.start);
    Ok(views.into_iter().map(|view| view.part).collect())
}

fn check_disjoint(earlier: &Used<View>, later: &Used<View>) -> Result<()> {
    if later.part.start < earlier.part.positions().end && later.part.can_affect(&earlier.part) {
        let distance = later.part.start.offset - earlier.part.start.offset;
        bail!(
            Overlap,
            "memories[{}] at address {:#x} and memories[{}] at address {:#x} overlap: they are \
             mappings of the same bytes",
            earlier.memory,
            earlier.part.addresses.start + distance,
            later.memory,
            later.part.addresses.start
        );
    }
    Ok(())
}
