//! Splits a copy in two around a staging buffer.

use super::{Limits, Side, Strided, Tiling};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Src,
    Dst,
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
        let runs = alone.run_count();
        let has_merged_blocks = runs < alone.bytes() / alone.run;
        if has_merged_blocks { runs + (tiles - 1) * planes_per_tile } else { runs.max(tiles) }
    }

    pub(super) fn between(&self, src: Side, dst: Side) -> Strided {
        Strided { counts: self.counts, run: self.run, src, dst }
    }

    /// A side with no gaps, ordered [plane / group][block][plane % group][axes]. With no end to
    /// mirror, each block is whole and in this copy's own order.
    pub(super) fn packed(&self, buffer: u64, mirrored: Option<End>) -> Side {
        let model = mirrored.map(|end| self.side(end));
        let group =
            model.map_or(self.planes(), |model| model.planes_per_group(self.region_bytes()));
        let inner_is_slower = model.is_some_and(|model| model.strides[0] < model.strides[1]);
        let (region, blocks, group) = (self.region_bytes(), self.blocks() as u64, group as u64);
        let place = |plane: u64| buffer + (plane / group * blocks * group + plane % group) * region;
        Side {
            ids: (0..blocks as u32).collect(),
            planes: (0..self.planes() as u64).map(place).collect(),
            block_stride: group * region,
            strides: match inner_is_slower {
                true => [self.run, self.counts[0] * self.run],
                false => [self.counts[1] * self.run, self.run],
            },
        }
    }
}
