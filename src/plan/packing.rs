//! Splits a copy in two around a staging buffer.

use super::strided::{End, Side, Strided, per_group};
use super::tiling::{Limits, Tiling};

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
    pub fn through(&self, buffer: u64, mirrored: End) -> (Strided, Strided) {
        let packed = self.packed(buffer, Some(mirrored));
        let (inward, outward) = (
            self.between(self.src.clone(), packed.clone()),
            self.between(packed, self.dst.clone()),
        );
        (inward.simplified(), outward.simplified())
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
        let (ids, blocks) = ((0..self.blocks() as u32).collect(), self.blocks() as u64);
        let Some(model) = mirrored.map(|end| self.side(end)) else {
            let planes = (0..self.planes() as u64)
                .map(|plane| buffer + plane * self.region_bytes())
                .collect();
            return Side {
                ids,
                planes,
                block_stride: self.block_bytes(),
                strides: [self.counts[1] * self.run, self.run],
            };
        };
        let mut order: Vec<usize> = (0..self.planes()).collect();
        order.sort_by_key(|plane| model.planes[*plane]);
        let mut axes: Vec<usize> = (0..2).filter(|axis| self.counts[*axis] > 1).collect();
        axes.sort_by_key(|axis| std::cmp::Reverse(model.strides[*axis]));

        // `size` is the bytes laid out so far, for each `group` of planes in `order`.
        let (mut size, mut group, mut strides, mut planes) =
            (self.run, 1, [0; 2], vec![buffer; self.planes()]);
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
            order
                .iter()
                .enumerate()
                .for_each(|(place, plane)| planes[*plane] += (place / group % more) as u64 * size);
            (size, group, contiguous) = (size * more as u64, group * more, more > 1);
        }
        order
            .iter()
            .enumerate()
            .for_each(|(place, plane)| planes[*plane] += (place / group) as u64 * blocks * size);
        Side { ids, planes, block_stride: size, strides }
    }
}
