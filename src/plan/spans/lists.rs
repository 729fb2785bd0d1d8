//! The caller's three lists.

use std::ops::Range;

/// They are equally long.
#[derive(Clone, Copy)]
pub struct Spans<'a> {
    pub sources: &'a [u64],
    pub destinations: &'a [u64],
    pub sizes: &'a [u64],
}

#[derive(Clone, Copy)]
pub struct Span {
    pub index: usize,
    pub from: u64,
    pub to: u64,
    pub size: u64,
}

/// What some spans cover.
#[derive(Clone, Copy)]
pub struct Bounds {
    /// The first address, and the one past the last.
    pub read: [u64; 2],
    pub written: [u64; 2],
    /// Every bit that is set in a destination or a size.
    pub bits: u64,
}

impl Spans<'_> {
    /// Those that have any bytes.
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        self.within(0..self.sizes.len())
    }

    /// As `iter`, among those indices.
    #[inline]
    pub fn within(&self, indices: Range<usize>) -> impl Iterator<Item = Span> {
        let sources = &self.sources[..indices.end];
        let destinations = &self.destinations[..indices.end];
        let sizes = &self.sizes[..indices.end];
        let span = move |index| Span {
            index,
            from: sources[index],
            to: destinations[index],
            size: sizes[index],
        };
        indices.map(span).filter(|span| span.size > 0)
    }
}

impl Bounds {
    pub const NONE: Self = Self { read: [u64::MAX, 0], written: [u64::MAX, 0], bits: 0 };

    /// The span does not wrap around the end of the addresses.
    #[inline]
    pub fn add(&mut self, Span { from, to, size, .. }: Span) {
        self.read = [self.read[0].min(from), self.read[1].max(from + size)];
        self.written = [self.written[0].min(to), self.written[1].max(to + size)];
        self.bits |= to | size;
    }
}
