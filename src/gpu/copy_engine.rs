//! Gives a plan's merged runs to the GPU's copy engine, which takes no SMs.

use crate::error::Result;
use crate::plan::Strided;
use crate::sys::cuda::{Copies, Current, Stream};

/// Runs in one driver call. This bounds the list, however many runs a plan has.
const BATCH: usize = 1024;

/// # Safety
/// As `Gpu::enqueue`. `seams` are those of the source and of the destination, ascending.
pub unsafe fn enqueue(
    current: &Current,
    stream: Stream,
    copies: &[Strided],
    seams: [&[u64]; 2],
) -> Result<()> {
    // SAFETY: `for_each_batch` keeps each range within one piece; the rest is the caller's word.
    for_each_batch(copies, seams, |batch| unsafe { current.copy(stream, batch) })
}

fn for_each_batch(
    copies: &[Strided],
    seams: [&[u64]; 2],
    mut send: impl FnMut(&Copies) -> Result<()>,
) -> Result<()> {
    let mut batch = Copies::default();
    let mut result = Ok(());
    for copy in copies {
        copy.for_each_run(|mut from, mut to, mut left| {
            while left > 0 && result.is_ok() {
                let size = left.min(until_seam(seams[0], from)).min(until_seam(seams[1], to));
                batch.push(from, to, size);
                from += size;
                to += size;
                left -= size;
                if batch.sizes.len() == BATCH {
                    result = send(&std::mem::take(&mut batch));
                }
            }
        });
    }
    result.and_then(|()| send(&batch))
}

fn until_seam(seams: &[u64], address: u64) -> u64 {
    seams
        .get(seams.partition_point(|seam| *seam <= address))
        .map_or(u64::MAX, |seam| seam - address)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Side;

    fn batches(blocks: u32, block_stride: u64, seams: [&[u64]; 2]) -> Vec<Vec<(u64, u64, usize)>> {
        let side = |base| Side {
            ids: (0..blocks).collect(),
            planes: vec![base],
            block_stride,
            strides: [0, 0],
        };
        let (copy, mut sent) =
            (Strided { counts: [1, 1], run: 100, src: side(1000), dst: side(5000) }, Vec::new());
        let record = |batch: &Copies| {
            sent.push(batch.iter().collect());
            Ok(())
        };
        for_each_batch(&[copy], seams, record).unwrap();
        sent
    }

    #[test]
    fn runs_are_cut_at_the_seams_of_either_side() {
        let sent = batches(3, 100, [&[1000, 1050, 1300], &[5250]]);
        assert_eq!(sent, [[(1000, 5000, 50), (1050, 5050, 200), (1250, 5250, 50)]]);
    }

    #[test]
    fn batches_are_bounded() {
        let sizes: Vec<usize> = batches(2500, 200, [&[], &[]]).iter().map(Vec::len).collect();
        assert_eq!(sizes, [1024, 1024, 452]);
    }
}
