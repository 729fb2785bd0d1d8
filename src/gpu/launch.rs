//! Turns a strided copy into launches of `kernels/strided.cu`.
//!
//! Plane addresses and ids travel in the launch's own argument, so there is nothing to upload or to
//! keep. Longer id lists go in a pinned table that the kernel reads across the link.

use super::divisor::{Divisor, MAX_BYTES};
use crate::error::Result;
use crate::plan::{Limits, Side, Source, Strided};
use crate::request::Holds;
use crate::stream::{Pinned, Scheduler};
use crate::sync::FreeList;
use crate::sys::cuda::{Current, Kernel, Module, Stream};
use std::ffi::CString;
use std::sync::Arc;

const PTX: &str = include_str!("../../kernels/strided.ptx");
/// Each kernel's access width, and the words in its table. The first that fits a job is used.
const VARIANTS: [(u64, usize); 7] = [
    (16, 48),
    (16, 176),
    (16, TABLE_WORDS),
    (8, TABLE_WORDS),
    (4, TABLE_WORDS),
    (2, TABLE_WORDS),
    (1, TABLE_WORDS),
];
const TABLE_WORDS: usize = 496;
/// The kernel's constant.
const WINDOW: u64 = 512;
/// Two words each, which leaves room for some ids.
const MAX_PLANES: usize = 192;
const IDS_PER_TABLE: usize = 16_384;
const MAX_TABLES: usize = 64;
const THREADS: u32 = 512;
/// The fewest that fill the link; each more would only be taken from the model.
const NARROW_CTAS: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spread {
    /// Within GPU memory: every SM, for microseconds.
    Wide,
    /// Across the link: a few SMs, for as long as the link takes.
    Narrow,
}

pub struct Kernels {
    scheduler: Arc<Scheduler>,
    _module: Module,
    variants: Vec<Kernel>,
    tables: Arc<FreeList<Pinned>>,
}

impl Kernels {
    pub fn load(scheduler: Arc<Scheduler>) -> Result<Self> {
        let module = Module::load(&scheduler.device, PTX)?;
        let variants = VARIANTS
            .iter()
            .map(|variant| module.kernel(&name_of(*variant)))
            .collect::<Result<_>>()?;
        Ok(Self { scheduler, _module: module, variants, tables: FreeList::new(MAX_TABLES) })
    }

    /// With no `holds` to keep a table, long id lists take several launches.
    ///
    /// # Safety
    /// The GPU can reach the copy's ranges, and no destination overlaps another range. They, `self`
    /// and `holds` are kept until the stream has run what this queues.
    pub unsafe fn enqueue(
        &self,
        current: &Current,
        stream: Stream,
        copy: &Strided,
        source: Source,
        spread: Spread,
        mut holds: Option<&mut Holds>,
    ) -> Result<()> {
        let launch = |tile: &Strided, table: Option<u64>| {
            let (job, width, grid) = Job::new(tile, source, spread, table);
            let words = 2 * tile.planes() + if table.is_some() { 0 } else { tile.blocks() };
            let fits = VARIANTS.iter().position(|variant| variant.0 == width && variant.1 >= words);
            // SAFETY: `Job` starts with the kernel's argument, and reaches the tile's ranges only.
            unsafe {
                current.launch(
                    stream,
                    self.variants[fits.expect("each width has a full table")],
                    grid,
                    &job,
                )
            }
        };
        for tile in
            copy.tiles(Limits { bytes: MAX_BYTES, blocks: IDS_PER_TABLE, planes: MAX_PLANES })
        {
            let inline_ids = TABLE_WORDS - 2 * tile.planes();
            let make_table = || self.scheduler.slab.cut(8 * IDS_PER_TABLE as u64);
            let holds = holds.as_mut().filter(|_| tile.blocks() > inline_ids);
            match holds.and_then(|holds| Some((holds, self.tables.try_lease(make_table)?))) {
                Some((holds, table)) => {
                    let address = table.address;
                    // SAFETY: the lease makes the table ours alone, and it has `IDS_PER_TABLE` words.
                    write_ids(&tile, unsafe {
                        std::slice::from_raw_parts_mut(address as *mut u64, IDS_PER_TABLE)
                    });
                    holds.push(Box::new(table));
                    launch(&tile, Some(address))?;
                }
                None => tile
                    .tiles(Limits { blocks: inline_ids, ..Limits::bytes(MAX_BYTES) })
                    .try_for_each(|part| launch(&part, None))?,
            }
        }
        Ok(())
    }
}

fn name_of((width, words): (u64, usize)) -> CString {
    CString::new(format!("strided_{width}_{words}")).expect("the name has no NUL")
}

fn write_ids(tile: &Strided, words: &mut [u64]) {
    for (word, (from, to)) in
        words[..tile.blocks()].iter_mut().zip(tile.src.ids.iter().zip(&tile.dst.ids))
    {
        *word = u64::from(*from) | u64::from(*to) << 32;
    }
}

/// The kernel's argument, documented there.
#[repr(C)]
struct Job {
    strides: [[u64; 3]; 2],
    ids: u64,
    divisors: [Divisor; 5],
    total: u32,
    span: u32,
    source: u16,
    constant: u16,
    table: [u64; TABLE_WORDS],
}

const _: () = assert!(size_of::<Job>() == 4096);

impl Job {
    /// Also returns the access width, and the numbers of CTAs and threads.
    fn new(
        tile: &Strided,
        source: Source,
        spread: Spread,
        ids: Option<u64>,
    ) -> (Self, u64, (u32, u32)) {
        let width = match source {
            Source::Memory => tile.access_width(&tile.src).min(tile.access_width(&tile.dst)),
            Source::Constant(_) | Source::Address => tile.access_width(&tile.dst),
        };
        let (block, total) = (tile.block_bytes() / width, tile.bytes() / width);
        let (span, most_ctas) = match spread {
            // Each CTA fetches its ids, and fetches of one line across the link take turns.
            Spread::Wide => (if ids.is_some() { 8192 } else { 4096 }, u64::MAX),
            Spread::Narrow => {
                (total.div_ceil(NARROW_CTAS).next_multiple_of(32).min(65_536), NARROW_CTAS)
            }
        };
        let span = span.min((WINDOW - 1) * block);
        let (source, constant) = match source {
            Source::Memory => (0, 0),
            Source::Constant(value) => (1, value.into()),
            Source::Address => (2, 0),
        };
        let strides = |side: &Side| [side.block_stride, side.strides[0], side.strides[1]];
        let mut job = Self {
            strides: [strides(&tile.src), strides(&tile.dst)],
            ids: ids.unwrap_or(0),
            divisors: [
                tile.run / width,
                tile.counts[1],
                tile.counts[0],
                tile.planes() as u64,
                block,
            ]
            .map(Divisor::new),
            total: total as u32,
            span: span as u32,
            source,
            constant,
            table: [0; TABLE_WORDS],
        };
        let (planes, inline_ids) = job.table.split_at_mut(2 * tile.planes());
        for (pair, (from, to)) in
            planes.chunks_exact_mut(2).zip(tile.src.planes.iter().zip(&tile.dst.planes))
        {
            pair.copy_from_slice(&[*from, *to]);
        }
        if ids.is_none() {
            write_ids(tile, inline_ids);
        }
        (job, width, (total.div_ceil(span).min(most_ctas) as u32, THREADS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_has_the_same_constants() {
        let source = include_str!("../../kernels/strided.cu");

        assert!(source.contains(&format!("WINDOW = {WINDOW};")));
        assert!(
            VARIANTS
                .map(name_of)
                .iter()
                .all(|name| PTX.contains(&format!(".entry {}(", name.to_str().unwrap())))
        );
    }
}
