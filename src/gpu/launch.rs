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
use crate::sys::cuda::{Current, Grid, Kernel, Module, Stream};
use std::ffi::CString;
use std::sync::Arc;

const PTX: &str = include_str!("../../kernels/strided.ptx");
/// The first that fits a copy is used.
const VARIANTS: [Variant; 7] = [
    Variant { width: 16, table_words: 48 },
    Variant { width: 16, table_words: 176 },
    Variant { width: 16, table_words: TABLE_WORDS },
    Variant { width: 8, table_words: TABLE_WORDS },
    Variant { width: 4, table_words: TABLE_WORDS },
    Variant { width: 2, table_words: TABLE_WORDS },
    Variant { width: 1, table_words: TABLE_WORDS },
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

/// One build of the kernel.
#[derive(Clone, Copy)]
struct Variant {
    /// The bytes of each access.
    width: u64,
    table_words: usize,
}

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
            let width = access_width(tile, source);
            let argument = Argument::new(tile, source, width, spread, table);
            let words = 2 * tile.planes() + if table.is_some() { 0 } else { tile.blocks() };
            let fits = |variant: &Variant| variant.width == width && variant.table_words >= words;
            let kernel =
                self.variants[VARIANTS.iter().position(fits).expect("each width has a full table")];
            let grid = Grid { ctas: argument.ctas(spread), threads_per_cta: THREADS };
            // SAFETY: `Argument` starts with the kernel's argument, and reaches the tile's ranges only.
            unsafe { current.launch(stream, kernel, grid, &argument) }
        };
        for tile in
            copy.tiles(Limits { bytes: MAX_BYTES, blocks: IDS_PER_TABLE, planes: MAX_PLANES })
        {
            let inline_ids = TABLE_WORDS - 2 * tile.planes();
            let make_table = || self.scheduler.slab.cut(8 * IDS_PER_TABLE as u64);
            if tile.blocks() > inline_ids
                && let Some(holds) = &mut holds
                && let Some(table) = self.tables.try_lease(make_table)
            {
                let address = table.address;
                // SAFETY: the lease makes the table ours alone, and it has `IDS_PER_TABLE` words.
                let words =
                    unsafe { std::slice::from_raw_parts_mut(address as *mut u64, IDS_PER_TABLE) };
                write_ids(&tile, words);
                holds.push(Box::new(table));
                launch(&tile, Some(address))?;
            } else {
                for part in tile.tiles(Limits { blocks: inline_ids, ..Limits::bytes(MAX_BYTES) }) {
                    launch(&part, None)?;
                }
            }
        }
        Ok(())
    }
}

fn access_width(tile: &Strided, source: Source) -> u64 {
    match source {
        Source::Memory => tile.access_width(&tile.src).min(tile.access_width(&tile.dst)),
        Source::Constant(_) | Source::Address => tile.access_width(&tile.dst),
    }
}

fn name_of(Variant { width, table_words }: Variant) -> CString {
    CString::new(format!("strided_{width}_{table_words}")).expect("the name has no NUL")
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
struct Argument {
    strides: [[u64; 3]; 2],
    ids: u64,
    divisors: [Divisor; 5],
    total: u32,
    span: u32,
    source: u16,
    constant: u16,
    table: [u64; TABLE_WORDS],
}

const _: () = assert!(size_of::<Argument>() == 4096);

impl Argument {
    /// `ids` is the address of a table that has them, if they are not to go in the argument.
    fn new(tile: &Strided, source: Source, width: u64, spread: Spread, ids: Option<u64>) -> Self {
        let block = tile.block_bytes() / width;
        let total = tile.bytes() / width;
        let span = match spread {
            // Each CTA fetches its ids, and fetches of one line across the link take turns.
            Spread::Wide if ids.is_some() => 8192,
            Spread::Wide => 4096,
            Spread::Narrow => total.div_ceil(NARROW_CTAS).next_multiple_of(32).min(65_536),
        };
        let span = span.min((WINDOW - 1) * block);
        let constant = if let Source::Constant(value) = source { value.into() } else { 0 };
        let source = match source {
            Source::Memory => 0,
            Source::Constant(_) => 1,
            Source::Address => 2,
        };
        let strides = |side: &Side| [side.block_stride, side.strides[0], side.strides[1]];
        let mut argument = Self {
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
        let (planes, inline_ids) = argument.table.split_at_mut(2 * tile.planes());
        for (pair, (from, to)) in
            planes.chunks_exact_mut(2).zip(tile.src.planes.iter().zip(&tile.dst.planes))
        {
            pair.copy_from_slice(&[*from, *to]);
        }
        if ids.is_none() {
            write_ids(tile, inline_ids);
        }
        argument
    }

    fn ctas(&self, spread: Spread) -> u32 {
        let spans = self.total.div_ceil(self.span);
        match spread {
            Spread::Wide => spans,
            Spread::Narrow => spans.min(NARROW_CTAS as u32),
        }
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
