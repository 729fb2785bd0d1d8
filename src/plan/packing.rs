//! Splits a copy in two around a staging buffer.

use super::strided::{End, Side, Strided, per_group};
use super::tiling::{Limits, Tiling};

/// A copy, as two that meet in a buffer.
pub struct ThroughBuffer {
    /// Between the buffer and the end that it is laid out like.
    pub link: Strided,
    /// Between the buffer and the other end.
    pub scatter: Strided,
}

impl Strided {
    pub fn side(&self, end: End) -> &Side {
        match end {
            End::Src => &self.src,
            End::Dst => &self.dst,
        }
    }

    /// The copies into and out of a buffer of `self.bytes()` at `buffer`.
    ///
    /// The buffer is laid out like the `mirrored` end without its gaps. So the copy between the two
    /// is a few long runs, and all scattering and reordering falls to the other copy.
    pub fn through(&self, buffer: u64, mirrored: End) -> ThroughBuffer {
        let packed = self.packed(buffer, Some(mirrored));
        let inward = self.between(self.src.clone(), packed.clone()).simplified();
        let outward = self.between(packed, self.dst.clone()).simplified();
        let [link, scatter] = mirrored.arrange(inward, outward);
        ThroughBuffer { link, scatter }
    }

    /// The copy of one end onto itself, which has that end's longest runs.
    pub fn alone(&self, end: End) -> Strided {
        self.between(self.side(end).clone(), self.side(end).clone()).simplified()
    }

    /// About how many runs cross between the `mirrored` end and buffers of `buffer_bytes`.
    pub(super) fn staged_run_count(&self, mirrored: End, buffer_bytes: u64) -> u64 {
        let alone = self.alone(mirrored);
        let tiles = Tiling::new(self, Limits::bytes(buffer_bytes)).count() as u64;
        // Where blocks merge, each further tile may cut a run in every plane that it holds.
        let planes_per_tile = (buffer_bytes / alone.region_bytes()).clamp(1, alone.planes() as u64);
        let unmerged = (alone.bytes() / alone.run).max(tiles);
        (alone.run_count() + (tiles - 1) * planes_per_tile).min(unmerged)
    }

    pub(super) fn between(&self, src: Side, dst: Side) -> Strided {
        Strided { counts: self.counts, run: self.run, src, dst }
    }

    /// A side with no gaps. As far as the `mirrored` end is contiguous, this has the same order; then
    /// come the other axes, the blocks, and the other planes. With no end to mirror, each block is
    /// whole and in this copy's own order.
    pub(super) fn packed(&self, buffer: u64, mirrored: Option<End>) -> Side {
        let ids = (0..self.blocks() as u32).collect();
        match mirrored {
            Some(end) => self.packed_like(self.side(end), ids, buffer),
            None => {
                let start_of = |plane| buffer + plane * self.region_bytes();
                let planes = (0..self.planes() as u64).map(start_of).collect();
                let strides = [self.counts[1] * self.run, self.run];
                Side { ids, planes, block_stride: self.block_bytes(), strides }
            }
        }
    }

    fn packed_like(&self, model: &Side, ids: Vec<u32>, buffer: u64) -> Side {
        let mut order: Vec<usize> = (0..self.planes()).collect();
        order.sort_by_key(|plane| model.planes[*plane]);
        let mut axes: Vec<usize> = (0..2).filter(|axis| self.counts[*axis] > 1).collect();
        axes.sort_by_key(|axis| std::cmp::Reverse(model.strides[*axis]));

        let mut planes = vec![buffer; self.planes()];
        let mut strides = [0; 2];
        // `size` is the bytes laid out so far, for each `group` of planes in `order`.
        let mut size = self.run;
        let mut group = 1;
        let mut contiguous = true;
        loop {
            if let Some(axis) = axes.pop_if(|axis| !contiguous || model.strides[*axis] == size) {
                strides[axis] = size;
                size *= self.counts[axis];
                continue;
            }
            if !contiguous {
                break;
            }
            let leaders: Vec<u64> =
                order.iter().step_by(group).map(|plane| model.planes[*plane]).collect();
            let more = per_group(&leaders, size);
            for (place, plane) in order.iter().enumerate() {
                planes[*plane] += (place / group % more) as u64 * size;
            }
            size *= more as u64;
            group *= more;
            contiguous = more > 1;
        }
        for (place, plane) in order.iter().enumerate() {
            planes[*plane] += (place / group) as u64 * self.blocks() as u64 * size;
        }
        Side { ids, planes, block_stride: size, strides }
    }
}
