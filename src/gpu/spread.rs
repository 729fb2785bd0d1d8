//! How many of the GPU's SMs a launch takes.

use crate::plan::{End, GpuDirection};
use crate::sys::cuda::Grid;

/// A decoding model's matrix products leave about this many SMs free. One more would make each of
/// them take two rounds.
pub const NARROW_CTAS: u64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Within GPU memory: every SM, for microseconds.
    Wide,
    /// Across the link to the host, which is that end: a few SMs, for as long as the link takes.
    Narrow { host: End, ctas: u64 },
}

impl Spread {
    pub fn of(direction: GpuDirection) -> Self {
        direction.host_end().map_or(Self::Wide, |host| Self::Narrow { host, ctas: NARROW_CTAS })
    }
}

pub fn wide_grid(ctas: u64) -> Grid {
    Grid { ctas: ctas as u32, threads_per_cta: 512, in_pairs: false }
}

/// Each CTA fills an SM. Matrix products take SMs in pairs, so a CTA by itself would cost them two.
pub fn narrow_grid(ctas: u64) -> Grid {
    Grid { ctas: ctas as u32, threads_per_cta: 1024, in_pairs: true }
}

/// `kernels/packed.cu` has the same number of threads.
pub fn packing_grid(ctas: u32) -> Grid {
    Grid { ctas, threads_per_cta: 256, in_pairs: false }
}
