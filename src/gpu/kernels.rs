//! The kernels that copy, and what their launches borrow.

use super::argument::{COUNTER_SETS, TABLE_WORDS};
use super::spread::{narrow_grid, packing_grid, wide_grid};
use crate::error::Result;
use crate::stream::{Pinned, Scheduler};
use crate::sync::{FreeList, Lease};
use crate::sys::cuda::{Kernel, Module};
use std::ffi::CString;
use std::sync::Arc;

const STRIDED_PTX: &str = include_str!("../../kernels/strided.ptx");
const PACKED_PTX: &str = include_str!("../../kernels/packed.ptx");
const SPANS_PTX: &str = include_str!("../../kernels/spans.ptx");
/// The first that fits a series is used.
const VARIANTS: [Variant; 7] = [
    Variant { width: 16, table_words: 56 },
    Variant { width: 16, table_words: 184 },
    Variant { width: 16, table_words: TABLE_WORDS },
    Variant { width: 8, table_words: TABLE_WORDS },
    Variant { width: 4, table_words: TABLE_WORDS },
    Variant { width: 2, table_words: TABLE_WORDS },
    Variant { width: 1, table_words: TABLE_WORDS },
];
/// The size of a pinned table, for lists that are too long for a launch's argument.
pub const PINNED_TABLE_WORDS: usize = 16_384;
pub const FLAGS_AT_ONCE: usize = 4096;
const MAX_TABLES: usize = 256;

/// One build of the strided kernel.
#[derive(Clone, Copy)]
struct Variant {
    /// The bytes of each access.
    width: u64,
    table_words: usize,
}

pub struct Kernels {
    scheduler: Arc<Scheduler>,
    _modules: [Module; 3],
    variants: Vec<Kernel>,
    pub spans: Kernel,
    pub pack: Kernel,
    pub unpack: Kernel,
    flags: Arc<FreeList<Pinned>>,
    tables: Arc<FreeList<Pinned>>,
    words: Arc<FreeList<Pinned>>,
    counter_sets: Arc<FreeList<u8>>,
}

impl Kernels {
    pub fn load(scheduler: Arc<Scheduler>) -> Result<Self> {
        let mut strided = Module::load(&scheduler.device, STRIDED_PTX)?;
        let mut spans = Module::load(&scheduler.device, SPANS_PTX)?;
        let mut packed = Module::load(&scheduler.device, PACKED_PTX)?;
        let grids = [wide_grid(2), narrow_grid(2)];
        let variants = VARIANTS.iter().map(|variant| strided.kernel(&name_of(*variant), &grids));
        Ok(Self {
            scheduler,
            variants: variants.collect::<Result<_>>()?,
            spans: spans.kernel(c"spans", &grids)?,
            pack: packed.kernel(c"pack", &[packing_grid(1)])?,
            unpack: packed.kernel(c"unpack", &[packing_grid(1)])?,
            _modules: [strided, spans, packed],
            flags: FreeList::new(usize::MAX),
            tables: FreeList::new(MAX_TABLES),
            words: FreeList::new(usize::MAX),
            counter_sets: FreeList::stocked((0..COUNTER_SETS).collect()),
        })
    }

    /// The strided kernel with accesses of that width, and room for that many words.
    pub fn strided(&self, width: u64, words: usize) -> &Kernel {
        let fits = |variant: &Variant| variant.width == width && variant.table_words >= words;
        &self.variants[VARIANTS.iter().position(fits).expect("each width has a full table")]
    }

    /// `None` if all are in use. Making one can wait for another thread's stream.
    pub fn lease_table(&self) -> Option<Lease<Pinned>> {
        self.tables.try_lease(|| self.scheduler.slab.cut(8 * PINNED_TABLE_WORDS as u64))
    }

    /// It holds whatever its last user left.
    pub fn lease_word(&self) -> Result<Lease<Pinned>> {
        self.words.lease(|| self.scheduler.slab.cut(4))
    }

    /// `FLAGS_AT_ONCE` bytes, as their last user left them.
    pub fn lease_flags(&self) -> Result<Lease<Pinned>> {
        self.flags.lease(|| self.scheduler.slab.cut(FLAGS_AT_ONCE as u64))
    }

    /// The number of a set of the strided kernel's counters, unless all are in use.
    pub fn lease_counter_set(&self) -> Option<Lease<u8>> {
        self.counter_sets.lease_free()
    }
}

fn name_of(Variant { width, table_words }: Variant) -> CString {
    CString::new(format!("strided_{width}_{table_words}")).expect("the name has no NUL")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_variant_is_built() {
        for name in VARIANTS.map(name_of) {
            assert!(STRIDED_PTX.contains(&format!(".entry {}(", name.to_str().unwrap())));
        }
    }
}
