//! Copies that are given by their addresses, and the search for a byte that they write twice, or both
//! read and write.

use std::ops::Range;

/// Three lists of equal length. No span wraps around the end of the addresses.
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

/// Two spans that share a byte, by their indices.
#[derive(Debug, PartialEq, Eq)]
pub struct SpanClash {
    pub written: usize,
    pub other: usize,
    /// The other span writes the byte too. Otherwise it reads it.
    pub is_written_twice: bool,
}

/// A bitmap of the destinations is quicker than sorting them, up to this many words for each span.
const WORDS_PER_SPAN: u64 = 8;

impl Spans<'_> {
    /// Those that have any bytes.
    pub fn iter(&self) -> impl Iterator<Item = Span> {
        let lists = self.sources.iter().zip(self.destinations).zip(self.sizes).enumerate();
        let span = |(index, ((from, to), size)): (usize, ((&u64, &u64), &u64))| Span {
            index,
            from: *from,
            to: *to,
            size: *size,
        };
        lists.map(span).filter(|span| span.size > 0)
    }

    pub fn find_clash(&self) -> Option<SpanClash> {
        if self.are_apart_by_bitmap() { None } else { self.find_clash_by_sorting() }
    }

    /// False if they clash, or if the bitmap would be too large.
    fn are_apart_by_bitmap(&self) -> bool {
        let mut written = Range { start: u64::MAX, end: 0 };
        let mut read = written.clone();
        let mut bits = 0;
        for Span { from, to, size, .. } in self.iter() {
            written = written.start.min(to)..written.end.max(to + size);
            read = read.start.min(from)..read.end.max(from + size);
            bits |= to | size;
        }
        if written.is_empty() {
            return true;
        }
        // One bit stands for the largest unit that every destination is made of.
        let shift = bits.trailing_zeros();
        let words = ((written.end - written.start) >> shift).div_ceil(64);
        if words > WORDS_PER_SPAN * self.sizes.len() as u64 {
            return false;
        }
        let mut bitmap = vec![0u64; words as usize];
        let units = |start: u64, end: u64| {
            (start - written.start) >> shift..(end - written.start).div_ceil(1 << shift)
        };
        let mut shared = 0;
        for Span { to, size, .. } in self.iter() {
            for_each_word(units(to, to + size), |word, mask| {
                shared |= bitmap[word] & mask;
                bitmap[word] |= mask;
            });
            if shared != 0 {
                return false;
            }
        }
        if read.start < written.end && written.start < read.end {
            for Span { from, size, .. } in self.iter() {
                let [start, end] =
                    [from, from + size].map(|it| it.clamp(written.start, written.end));
                for_each_word(units(start, end), |word, mask| shared |= bitmap[word] & mask);
            }
        }
        shared == 0
    }

    fn find_clash_by_sorting(&self) -> Option<SpanClash> {
        let mut written: Vec<(u64, usize)> = self.iter().map(|it| (it.to, it.index)).collect();
        written.sort_unstable();
        let end_of = |(start, index): &(u64, usize)| start + self.sizes[*index];
        if let Some(pair) = written.windows(2).find(|pair| pair[1].0 < end_of(&pair[0])) {
            return Some(SpanClash {
                written: pair[0].1,
                other: pair[1].1,
                is_written_twice: true,
            });
        }
        let extent = written.first()?.0..end_of(written.last()?);
        let near =
            self.iter().filter(|it| it.from < extent.end && extent.start < it.from + it.size);
        near.into_iter().find_map(|Span { index, from, size, .. }| {
            let (start, span) = written.get(written.partition_point(|it| end_of(it) <= from))?;
            (*start < from + size).then_some(SpanClash {
                written: *span,
                other: index,
                is_written_twice: false,
            })
        })
    }
}

/// Visits the words that hold those bits, each with a mask of them.
#[inline]
fn for_each_word(Range { mut start, end }: Range<u64>, mut visit: impl FnMut(usize, u64)) {
    while start < end {
        let count = (64 - start % 64).min(end - start);
        visit((start / 64) as usize, u64::MAX >> (64 - count) << (start % 64));
        start += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_searches_agree_with_a_comparison_of_every_pair() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut apart = 0;
        for _ in 0..100_000 {
            let (count, unit) = (rng.usize(..5), 1 << rng.u32(..4));
            let mut list =
                |limit, unit| (0..count).map(|_| rng.u64(..limit) * unit).collect::<Vec<_>>();
            let (sources, destinations, sizes) =
                (list(500 * unit, 1), list(400, unit), list(80, unit));
            let spans = Spans { sources: &sources, destinations: &destinations, sizes: &sizes };
            let meet = |a: u64, a_size, b: u64, b_size| a < b + b_size && b < a + a_size;
            let clashes = spans.iter().any(|a| {
                spans.iter().any(|b| {
                    meet(a.to, a.size, b.from, b.size)
                        || a.index != b.index && meet(a.to, a.size, b.to, b.size)
                })
            });
            assert_eq!(spans.are_apart_by_bitmap(), !clashes);
            assert_eq!(spans.find_clash_by_sorting().is_some(), clashes);
            apart += usize::from(!clashes && count > 2);
        }
        assert!(apart > 1000, "{apart}");
    }
}
