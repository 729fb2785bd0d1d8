//! Cuts a copy into tiles: smaller copies that fit a buffer, a launch or a thread's turn.

use super::strided::{Side, Strided};
use std::borrow::Cow;
use std::ops::Range;

/// The most that one tile may hold; each is at least 1.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub bytes: u64,
    pub blocks: usize,
    pub planes: usize,
}

impl Limits {
    /// With only this limit, tiles visit the bytes in the order that the whole copy does.
    pub fn bytes(bytes: u64) -> Self {
        Self { bytes, blocks: usize::MAX, planes: usize::MAX }
    }
}

/// A grid over the axes block, plane, outer, inner and byte, numbered with the last fastest.
#[derive(Clone, Copy, Debug)]
pub struct Tiling {
    extents: [u64; 5],
    steps: [u64; 5],
}

impl Tiling {
    pub fn new(copy: &Strided, limits: Limits) -> Self {
        let extents =
            [copy.blocks() as u64, copy.planes() as u64, copy.counts[0], copy.counts[1], copy.run];
        Self::over(extents, limits)
    }

    /// Each extent is at least 1.
    pub(super) fn over(extents: [u64; 5], limits: Limits) -> Self {
        let caps = [limits.blocks as u64, limits.planes as u64, u64::MAX, u64::MAX, u64::MAX];
        let mut steps = [1; 5];
        let mut bytes = 1;
        for axis in (0..5).rev() {
            steps[axis] = extents[axis].min(caps[axis]).min(limits.bytes / bytes);
            bytes *= steps[axis];
        }
        Self { extents, steps }
    }

    pub fn count(&self) -> usize {
        (0..5).map(|axis| self.count_along(axis)).product()
    }

    pub(super) fn count_along(&self, axis: usize) -> usize {
        self.extents[axis].div_ceil(self.steps[axis]) as usize
    }

    pub(super) fn extents(&self) -> [u64; 5] {
        self.extents
    }

    pub(super) fn ranges(&self, index: usize) -> [Range<u64>; 5] {
        let mut ranges = [const { 0..0 }; 5];
        let mut rest = index as u64;
        for axis in (0..5).rev() {
            let across = self.extents[axis].div_ceil(self.steps[axis]);
            let start = rest % across * self.steps[axis];
            ranges[axis] = start..self.extents[axis].min(start + self.steps[axis]);
            rest /= across;
        }
        ranges
    }

    /// `copy` is the one that this tiling was made for.
    pub fn tile<'a>(&self, copy: &'a Strided, index: usize) -> Cow<'a, Strided> {
        if self.steps == self.extents {
            return Cow::Borrowed(copy);
        }
        Cow::Owned(copy.cut(self.ranges(index)))
    }
}

impl Strided {
    /// The part of this copy within a range of each axis, none of them empty.
    pub(super) fn cut(&self, [blocks, planes, outer, inner, bytes]: [Range<u64>; 5]) -> Self {
        let cut = |side: &Side| {
            let shift = outer.start * side.strides[0] + inner.start * side.strides[1] + bytes.start;
            let planes = &side.planes[planes.start as usize..planes.end as usize];
            Side {
                ids: side.ids[blocks.start as usize..blocks.end as usize].into(),
                planes: planes.iter().map(|plane| plane + shift).collect(),
                ..*side
            }
        };
        Self {
            counts: [outer.end - outer.start, inner.end - inner.start],
            run: bytes.end - bytes.start,
            src: cut(&self.src),
            dst: cut(&self.dst),
        }
    }

    pub fn tiles(&self, limits: Limits) -> impl Iterator<Item = Cow<'_, Strided>> {
        let tiling = Tiling::new(self, limits);
        (0..tiling.count()).map(move |index| tiling.tile(self, index))
    }
}
