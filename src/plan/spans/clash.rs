//! Finds a byte that spans write twice, or both read and write.

use super::lists::{Bounds, Span, Spans};
use super::locate::Located;
use std::ops::Range;

/// A bitmap of the destinations is quicker than sorting them, up to this many words for each span.
const WORDS_PER_SPAN: u64 = 8;

/// Two spans that share a byte, by their indices.
#[derive(Debug, PartialEq, Eq)]
pub struct SpanClash {
    pub written: usize,
    pub other: usize,
    /// The other span writes the byte too. Otherwise it reads it.
    pub is_written_twice: bool,
}

impl Located<'_> {
    pub fn find_clash(&self) -> Option<SpanClash> {
        if are_apart_by_bitmap(self.spans, self.bounds) {
            None
        } else {
            find_by_sorting(self.spans)
        }
    }
}

/// False if they clash, or if the bitmap would be too large.
fn are_apart_by_bitmap(spans: Spans, Bounds { read, written, bits }: Bounds) -> bool {
    let [first, end] = written;
    if first >= end {
        return true;
    }
    // One bit stands for the largest unit that every destination is made of.
    let shift = bits.trailing_zeros();
    let words = ((end - first) >> shift).div_ceil(64);
    if words > WORDS_PER_SPAN * spans.sizes.len() as u64 {
        return false;
    }
    let mut bitmap = vec![0u64; words as usize];
    let mut shared = 0;
    for Span { to, size, .. } in spans.iter() {
        let unit = (to - first) >> shift;
        let mut mark = |word: usize, mask: u64| {
            shared |= bitmap[word] & mask;
            bitmap[word] |= mask;
        };
        // Spans of one size at multiples of it are the usual case.
        match size >> shift {
            1 => mark((unit / 64) as usize, 1 << (unit % 64)),
            units => for_each_word(unit..unit + units, mark),
        }
        if shared != 0 {
            return false;
        }
    }
    if read[0] < end && first < read[1] {
        for Span { from, size, .. } in spans.iter() {
            let [start, stop] = [from, from + size].map(|it| it.clamp(first, end) - first);
            let units = start >> shift..stop.div_ceil(1 << shift);
            for_each_word(units, |word, mask| shared |= bitmap[word] & mask);
        }
    }
    shared == 0
}

fn find_by_sorting(spans: Spans) -> Option<SpanClash> {
    let mut written: Vec<(u64, usize)> = spans.iter().map(|it| (it.to, it.index)).collect();
    written.sort_unstable();
    let end_of = |(start, index): &(u64, usize)| start + spans.sizes[*index];
    if let Some(pair) = written.windows(2).find(|pair| pair[1].0 < end_of(&pair[0])) {
        return Some(SpanClash { written: pair[0].1, other: pair[1].1, is_written_twice: true });
    }
    let extent = written.first()?.0..end_of(written.last()?);
    let mut near =
        spans.iter().filter(|it| it.from < extent.end && extent.start < it.from + it.size);
    near.find_map(|Span { index, from, size, .. }| {
        let (start, span) = written.get(written.partition_point(|it| end_of(it) <= from))?;
        (*start < from + size).then_some(SpanClash {
            written: *span,
            other: index,
            is_written_twice: false,
        })
    })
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
            let mut bounds = Bounds::NONE;
            spans.iter().for_each(|span| bounds.add(span));
            let meet = |a: u64, a_size, b: u64, b_size| a < b + b_size && b < a + a_size;
            let clashes = spans.iter().any(|a| {
                spans.iter().any(|b| {
                    meet(a.to, a.size, b.from, b.size)
                        || a.index != b.index && meet(a.to, a.size, b.to, b.size)
                })
            });
            assert_eq!(are_apart_by_bitmap(spans, bounds), !clashes);
            assert_eq!(find_by_sorting(spans).is_some(), clashes);
            apart += usize::from(!clashes && count > 2);
        }
        assert!(apart > 1000, "{apart}");
    }
}
