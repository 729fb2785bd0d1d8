//! Finds the memories that spans lie in.

use super::lists::{Bounds, Span, Spans};
use crate::error::{Result, bail};
use crate::memory::AddressMap;
use std::ops::Range;

/// Spans whose sources and destinations all lie in registered memory that allows the copy.
pub struct Located<'a> {
    pub spans: Spans<'a>,
    pub stretches: Vec<Stretch>,
    pub(super) bounds: Bounds,
}

/// Neighbouring spans between the same two memories.
pub struct Stretch {
    pub indices: Range<usize>,
    /// The map's entries for the sources and for the destinations.
    pub memories: [usize; 2],
    pub bytes: u64,
}

impl<'a> Spans<'a> {
    pub fn locate(self, map: &AddressMap) -> Result<Located<'a>> {
        let mut stretches = Vec::new();
        let mut bounds = Bounds::NONE;
        let count = self.sizes.len();
        let mut next = self.iter().next();
        while let Some(first) = next.take() {
            let memories = [
                find(map, first, "sources", first.from)?,
                find(map, first, "destinations", first.to)?,
            ];
            let [src, dst] = memories.map(|index| &map.entries[index]);
            if !dst.is_writable {
                let Span { index, to, .. } = first;
                bail!(
                    InvalidArgument,
                    "destinations[{index}] is {to:#x}, which lies in read-only memory"
                );
            }
            let [src, dst] = [src.addresses(), dst.addresses()];
            let mut bytes = 0u64;
            for span in self.within(first.index..count) {
                if !(src.has(span.from, span.size) && dst.has(span.to, span.size)) {
                    next = Some(span);
                    break;
                }
                bounds.add(span);
                bytes = bytes.saturating_add(span.size);
            }
            let indices = first.index..next.map_or(count, |span| span.index);
            stretches.push(Stretch { indices, memories, bytes });
        }
        Ok(Located { spans: self, stretches, bounds })
    }
}

fn find(
    map: &AddressMap,
    Span { index, size, .. }: Span,
    list: &str,
    address: u64,
) -> Result<usize> {
    let Some(entry) = map.find(address, size) else {
        bail!(
            OutOfRange,
            "{list}[{index}] is {address:#x} and sizes[{index}] is {size}, but no one device or pinned \
             memory of the context has those bytes: register them with kvlift_memory_register"
        );
    };
    Ok(entry)
}
