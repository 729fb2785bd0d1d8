//! The argument of `kernels/strided.cu`, whose fields are documented there.

use super::divisor::Divisor;
use super::spread::Spread;
use crate::plan::{Side, Source, Strided};

pub const TABLE_WORDS: usize = 504;
pub const STEP_WORDS: usize = 2;
pub const SHAPE_WORDS: usize = 16;
/// These are the kernel's constants.
pub const WINDOW: u64 = 512;
pub const COUNTER_SETS: u8 = 64;
const LINE: u64 = 128;
/// Each step of a full table can have a counter of its own.
const _: () = assert!(TABLE_WORDS / STEP_WORDS <= 256);

/// The units that each CTA of a large, wide launch moves.
const WIDE_SPAN: u64 = 4096;

#[repr(C)]
pub struct Argument {
    pub end: u16,
    pub counter_set: u8,
    pub paced: u8,
    pub signal_zero: u32,
    pub signal: u64,
    pub device_ids: DeviceIds,
    pub table: [u64; TABLE_WORDS],
}

const _: () = assert!(size_of::<Argument>() == 4096);

/// Ids that the kernel reads from the caller's device memory, and checks.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct DeviceIds {
    /// Of the source and of the destination.
    pub lists: [IdList; 2],
    /// The addresses of words that an id outside its pool sets to 1, or 0.
    pub bad_ids: [u64; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct IdList {
    /// 0 if that end's ids are the copy's own.
    pub address: u64,
    pub blocks: u32,
    pub bytes: u16,
    pub may_skip: u16,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Shape {
    strides: [[u64; 3]; 2],
    divisors: [Divisor; 5],
    total: u32,
    span: u32,
    run_units: u32,
    source: u8,
    constant: u8,
    lines: u8,
    unused: u8,
    pub spans: u32,
}

/// How many of a copy's blocks one step moves, and how.
#[derive(Clone, Copy)]
pub struct StepSize {
    pub blocks: usize,
    /// The bytes of each access.
    pub width: u64,
    pub spread: Spread,
    /// Its ids lie across the link.
    pub has_far_ids: bool,
}

impl Shape {
    /// For that much of the copy, which has at most `MAX_BYTES`.
    pub fn new(copy: &Strided, source: Source, size: StepSize) -> Self {
        let StepSize { blocks, width, spread, has_far_ids } = size;
        let run_units = copy.run / width;
        let lines_of = match spread {
            Spread::Narrow { host, .. } if width == 16 && copy.run > LINE => {
                let steps = copy.address_alignment(copy.side(host)) | copy.run;
                Some(host).filter(|_| !steps.is_multiple_of(LINE))
            }
            Spread::Narrow { .. } | Spread::Wide => None,
        };
        let run = match lines_of {
            Some(_) => (copy.run + LINE - width).next_multiple_of(LINE) / width,
            None => run_units,
        };
        let planes = copy.planes();
        let block = planes as u64 * copy.counts[0] * copy.counts[1] * run;
        let total = blocks as u64 * block;
        let longest_span = (WINDOW - 1) * block;
        let span = match spread {
            // Each CTA fetches its ids, and fetches of one line across the link take turns.
            Spread::Wide if has_far_ids => 8192,
            // A small copy has one round of loads on each of several SMs.
            Spread::Wide if total < 1 << 19 => 2048,
            Spread::Wide => WIDE_SPAN,
            Spread::Narrow { ctas, .. } => {
                let spans = total.div_ceil(longest_span).next_multiple_of(ctas);
                total.div_ceil(spans).next_multiple_of(32)
            }
        };
        let span = span.min(longest_span);
        let strides = |side: &Side| [side.block_stride, side.strides[0], side.strides[1]];
        Self {
            strides: [strides(&copy.src), strides(&copy.dst)],
            divisors: [run, copy.counts[1], copy.counts[0], planes as u64, block].map(Divisor::new),
            total: total as u32,
            span: span as u32,
            run_units: run_units as u32,
            source: match source {
                Source::Memory => 0,
                Source::Constant(_) => 1,
                Source::Address => 2,
            },
            constant: if let Source::Constant(value) = source { value } else { 0 },
            lines: lines_of.map_or(0, |end| 1 + end as u8),
            unused: 0,
            spans: total.div_ceil(span) as u32,
        }
    }

    pub fn words(self) -> [u64; SHAPE_WORDS] {
        // SAFETY: the struct is as large, has no padding, and holds only integers.
        unsafe { std::mem::transmute(self) }
    }
}

/// The first word of a step. Each number is a place in the table.
pub fn step_word(next: usize, shape: usize, planes: usize) -> u64 {
    next as u64 | (shape as u64) << 16 | (planes as u64) << 32
}

/// The same word, for a step after which the signal is raised to `count`.
pub fn with_signal(step_word: u64, count: u16) -> u64 {
    step_word & u64::MAX >> 16 | u64::from(count) << 48
}

pub fn pair_word(src: u32, dst: u32) -> u64 {
    u64::from(src) | u64::from(dst) << 32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_has_the_same_constants() {
        let source = include_str!("../../kernels/strided.cu");
        assert!(source.contains(&format!("WINDOW = {WINDOW};")));
        assert!(source.contains(&format!("LINE = {LINE};")));
        assert!(source.contains(&format!("COUNTER_SETS = {COUNTER_SETS}, COUNTERS = 256;")));
    }
}
