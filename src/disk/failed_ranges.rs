//! The bytes of a file that a read or write did not move.

use std::ops::Range;

/// Ascending, and neither overlapping nor touching.
pub struct FailedRanges(Vec<Range<u64>>);

impl FailedRanges {
    /// A source block may repeat, so the ranges may overlap.
    pub fn new(mut ranges: Vec<Range<u64>>) -> Self {
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        Self(ranges)
    }

    /// The failed parts of the `size` bytes at `offset`.
    pub fn within(&self, offset: u64, size: u64) -> impl Iterator<Item = Range<u64>> {
        let first = self.0.partition_point(|range| range.end <= offset);
        let end = offset + size;
        self.0[first..]
            .iter()
            .take_while(move |range| range.start < end)
            .map(move |range| range.start.max(offset)..range.end.min(end))
    }

    /// Adds to `unfilled` the memory that a read of `size` bytes from `offset` to `address` did not fill.
    pub fn add_unfilled(
        &self,
        unfilled: &mut Vec<Range<u64>>,
        offset: u64,
        address: u64,
        size: u64,
    ) {
        for failed in self.within(offset, size) {
            let start = address + (failed.start - offset);
            let end = address + (failed.end - offset);
            match unfilled.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => unfilled.push(start..end),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_failed_bytes_of_each_read_are_unfilled() {
        let failed = FailedRanges::new(vec![50..u64::MAX, 10..20, 12..14, 20..22]);
        let mut unfilled = Vec::new();
        for (offset, address, size) in [(0, 100, 10), (5, 200, 50), (60, 250, 5), (22, 300, 28)] {
            failed.add_unfilled(&mut unfilled, offset, address, size);
        }
        assert_eq!(unfilled, [205..217, 245..255]);
    }
}
