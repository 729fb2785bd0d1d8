//! The one shape of copy that every executor understands.

use std::ops::Range;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum End {
    #[default]
    Src,
    Dst,
}

impl End {
    pub fn other(self) -> Self {
        match self {
            Self::Src => Self::Dst,
            Self::Dst => Self::Src,
        }
    }

    /// The source and the destination, given this end and the other.
    pub fn arrange<T>(self, this: T, other: T) -> [T; 2] {
        match self {
            Self::Src => [this, other],
            Self::Dst => [other, this],
        }
    }
}

/// Copies `run` bytes for each block, plane, outer index and inner index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The outer and inner axes: tokens and heads, in either order, or what is left of them.
    pub counts: [u64; 2],
    pub run: u64,
    pub src: Side,
    pub dst: Side,
}

/// A run starts at `planes[p] + ids[b] * block_stride + outer * strides[0] + inner * strides[1]`.
/// Both sides of a copy have equally many ids and planes, and at least one of each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Side {
    pub ids: Vec<u32>,
    pub planes: Vec<u64>,
    pub block_stride: u64,
    pub strides: [u64; 2],
}

impl Side {
    pub(super) fn block_offset(&self, block: usize) -> u64 {
        u64::from(self.ids[block]) * self.block_stride
    }

    /// The same side, `distance` bytes further on.
    pub fn shift(&mut self, distance: u64) {
        self.planes.iter_mut().for_each(|plane| *plane += distance);
    }
}

/// The largest k for which the addresses come in groups of k, each `spacing` after the last.
pub fn per_group(addresses: &[u64], spacing: u64) -> usize {
    let mut group = addresses.len() as u64;
    for next in 1..addresses.len() {
        if addresses[next] != addresses[next - 1] + spacing {
            group = gcd(group, next as u64);
            if group == 1 {
                break;
            }
        }
    }
    group as usize
}

pub(super) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Strided {
    pub fn blocks(&self) -> usize {
        self.dst.ids.len()
    }

    pub fn planes(&self) -> usize {
        self.dst.planes.len()
    }

    /// The bytes copied for one block and one plane.
    pub fn region_bytes(&self) -> u64 {
        self.counts[0] * self.counts[1] * self.run
    }

    pub fn block_bytes(&self) -> u64 {
        self.planes() as u64 * self.region_bytes()
    }

    pub fn bytes(&self) -> u64 {
        self.blocks() as u64 * self.block_bytes()
    }

    /// For a copy that may not be well formed: its bytes, unless it is not or they overflow.
    pub fn checked_bytes(&self) -> Option<u64> {
        let factors =
            [self.blocks() as u64, self.planes() as u64, self.counts[0], self.counts[1], self.run];
        let paired = self.src.ids.len() == self.blocks() && self.src.planes.len() == self.planes();
        factors.into_iter().try_fold(1, u64::checked_mul).filter(|bytes| paired && *bytes > 0)
    }

    /// For a well-formed copy: whether each plane of `side` lies within one of the ascending spans.
    pub fn lies_within(&self, side: &Side, spans: &[Range<u64>]) -> bool {
        let Some(length) = self.checked_plane_length(side) else { return false };
        side.planes.iter().all(|start| {
            let Some(end) = start.checked_add(length) else { return false };
            let span = spans.get(spans.partition_point(|span| span.end <= *start));
            span.is_some_and(|span| span.start <= *start && end <= span.end)
        })
    }

    /// From the start of one of `side`'s planes to the end of its last run, unless that overflows.
    pub(super) fn checked_plane_length(&self, side: &Side) -> Option<u64> {
        let last_id = side.ids.iter().max().map_or(0, |id| u64::from(*id));
        self.run
            .checked_add(last_id.checked_mul(side.block_stride)?)?
            .checked_add((self.counts[0] - 1).checked_mul(side.strides[0])?)?
            .checked_add((self.counts[1] - 1).checked_mul(side.strides[1])?)
    }

    /// The same copy with the longest runs, written in the destination's address order.
    pub fn simplified(mut self) -> Self {
        if self.dst.strides[0] < self.dst.strides[1] {
            self.swap_axes();
        }
        if !self.dst.planes.is_sorted() {
            let mut pairs: Vec<_> =
                self.dst.planes.iter().copied().zip(self.src.planes.iter().copied()).collect();
            pairs.sort_unstable();
            (self.dst.planes, self.src.planes) = pairs.into_iter().unzip();
        }
        loop {
            self = self.with_axes_folded();
            let adjacent = |side: &Side| per_group(&side.planes, self.run) as u64;
            let group = gcd(adjacent(&self.src), adjacent(&self.dst));
            if group == 1 {
                return self;
            }
            self.run *= group;
            for side in [&mut self.src, &mut self.dst] {
                side.planes = side.planes.iter().copied().step_by(group as usize).collect();
            }
        }
    }

    /// The same copy with longer runs within each plane. Bytes are visited in the same order.
    pub(super) fn with_axes_folded(mut self) -> Self {
        for _ in 0..2 {
            if self.counts[1] > 1
                && self.src.strides[1] == self.run
                && self.dst.strides[1] == self.run
            {
                self.run *= std::mem::replace(&mut self.counts[1], 1);
            }
            if self.counts[1] == 1 {
                self.src.strides[1] = 0;
                self.dst.strides[1] = 0;
                self.swap_axes();
            }
        }
        if self.counts[0] == 1 {
            self.src.strides[0] = 0;
            self.dst.strides[0] = 0;
        }
        self
    }

    /// Visits the blocks in one end's address order.
    pub fn sort_blocks(&mut self, end: End) {
        let (leading, other) = match end {
            End::Src => (&mut self.src.ids, &mut self.dst.ids),
            End::Dst => (&mut self.dst.ids, &mut self.src.ids),
        };
        if !leading.is_sorted() {
            let mut pairs: Vec<u64> = leading
                .iter()
                .zip(&*other)
                .map(|(a, b)| u64::from(*a) << 32 | u64::from(*b))
                .collect();
            pairs.sort_unstable();
            (*leading, *other) =
                pairs.into_iter().map(|pair| ((pair >> 32) as u32, pair as u32)).unzip();
        }
    }

    fn swap_axes(&mut self) {
        self.counts.reverse();
        self.src.strides.reverse();
        self.dst.strides.reverse();
    }

    /// Whether blocks with consecutive ids on both sides make one run in each plane.
    pub(super) fn blocks_can_merge(&self) -> bool {
        self.counts == [1, 1]
            && self.src.block_stride == self.run
            && self.dst.block_stride == self.run
    }

    fn follows_previous(&self, block: usize) -> bool {
        self.src.ids[block] == self.src.ids[block - 1] + 1
            && self.dst.ids[block] == self.dst.ids[block - 1] + 1
    }

    /// How many runs `for_each_run` gives.
    pub fn run_count<'a>(&'a self) -> u64 {
        let mut merged = 0;
        if self.blocks_can_merge() {
            // With no branch, this vectorises.
            let steps =
                |ids: &'a [u32]| ids.iter().zip(&ids[1..]).map(|(id, next)| next.wrapping_sub(*id));
            let both = steps(&self.src.ids).zip(steps(&self.dst.ids));
            merged =
                both.map(|(src, dst)| u32::from((src == 1) & (dst == 1))).sum::<u32>() as usize;
        }
        (self.blocks() - merged) as u64 * self.planes() as u64 * self.counts[0] * self.counts[1]
    }

    /// Visits each contiguous copy as (source, destination, size), with neighbouring blocks merged.
    pub fn for_each_run(&self, mut visit: impl FnMut(u64, u64, u64)) {
        let mut first = 0;
        while first < self.blocks() {
            let mut end = first + 1;
            while end < self.blocks() && self.blocks_can_merge() && self.follows_previous(end) {
                end += 1;
            }
            let blocks = (end - first) as u64;
            self.for_each_run_of(first, |from, to, size| visit(from, to, size * blocks));
            first = end;
        }
    }

    /// Visits the runs of one block, in the order plane, outer, inner.
    pub(super) fn for_each_run_of(&self, block: usize, mut visit: impl FnMut(u64, u64, u64)) {
        (0..self.planes()).for_each(|plane| self.for_each_run_in(block, plane, &mut visit));
    }

    #[inline]
    pub(super) fn for_each_run_in(
        &self,
        block: usize,
        plane: usize,
        mut visit: impl FnMut(u64, u64, u64),
    ) {
        let Self { src, dst, .. } = self;
        for outer in 0..self.counts[0] {
            let from = src.planes[plane] + src.block_offset(block) + outer * src.strides[0];
            let to = dst.planes[plane] + dst.block_offset(block) + outer * dst.strides[0];
            for inner in 0..self.counts[1] {
                visit(from + inner * src.strides[1], to + inner * dst.strides[1], self.run);
            }
        }
    }

    /// The largest power of two that divides the address of every run of `side`.
    pub fn address_alignment(&self, side: &Side) -> u64 {
        let steps = 1 << 63 | side.block_stride | side.strides[0] | side.strides[1];
        1 << side.planes.iter().fold(steps, |bits, plane| bits | plane).trailing_zeros()
    }

    /// The widest access, up to 16 bytes, that every run of `side` allows.
    pub fn access_width(&self, side: &Side) -> u64 {
        1 << (16 | self.run | self.address_alignment(side)).trailing_zeros()
    }
}
