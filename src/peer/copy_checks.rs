//! Checks the copies that a peer sends against the memory that they may touch.

use crate::error::{Result, bail};
use crate::plan::{LONGEST_PEER_CHUNK, Strided};
use std::ops::Range;

/// Joins the spans that touch, since runs merge across neighbouring allocations.
pub fn joined(spans: &[Range<u64>]) -> Vec<Range<u64>> {
    let neighbours = spans.chunk_by(|first, next| first.end == next.start);
    neighbours.map(|spans| spans[0].start..spans[spans.len() - 1].end).collect()
}

/// A peer's copies are believed only if they are at most a chunk, and each side is within its spans.
pub fn check_copies(copies: &[Strided], src: &[Range<u64>], dst: &[Range<u64>]) -> Result<()> {
    let bytes = copies.iter().try_fold(0u64, |sum, copy| sum.checked_add(copy.checked_bytes()?));
    let inside =
        |copy: &Strided| copy.lies_within(&copy.src, src) && copy.lies_within(&copy.dst, dst);
    if bytes.is_none_or(|bytes| bytes > LONGEST_PEER_CHUNK) || !copies.iter().all(inside) {
        bail!(OutOfRange, "the chunk reaches outside the pool");
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::{PEER_CHUNK, Side};

    const SLOT: &[Range<u64>] = &[Range { start: 0, end: PEER_CHUNK }];

    #[test]
    fn a_copy_that_leaves_its_spans_or_is_malformed_is_refused() {
        let side = |base| Side {
            ids: vec![3, 0],
            planes: vec![base, base + 1000],
            block_stride: 100,
            strides: [20, 0],
        };
        let good = Strided { counts: [2, 1], run: 10, src: side(0), dst: side(5000) };
        let pool = joined(&[5000..5100, 5100..5330, 6000..6330]);
        assert_eq!(check_copies(std::slice::from_ref(&good), SLOT, &pool), Ok(()));
        let faults: [fn(&mut Strided); 9] = [
            |copy| copy.run += 1,
            |copy| copy.run = 0,
            |copy| copy.counts[1] = LONGEST_PEER_CHUNK,
            |copy| copy.counts = [1 << 32, 1 << 32],
            |copy| copy.dst.ids[1] = 4,
            |copy| copy.dst.planes[0] = 4999,
            |copy| copy.dst.block_stride = u64::MAX / 3 + 1,
            |copy| copy.src.planes[1] = PEER_CHUNK - 329,
            |copy| copy.src.ids.clear(),
        ];
        for (index, fault) in faults.iter().enumerate() {
            let mut copy = good.clone();
            fault(&mut copy);
            assert!(check_copies(&[copy], SLOT, &pool).is_err(), "fault {index}");
        }
    }
}
