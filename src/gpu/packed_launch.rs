//! The launches of `kernels/packed.cu`, whose argument's fields are documented there.

use super::divisor::Divisor;
use super::kernels::Kernels;
use super::spread::packing_grid;
use super::stretches::{KernelStretches, for_kernel};
use crate::error::Result;
use crate::packing::{GROUP_BYTES, LayerFormat, MOST_PARTS, RAW_TILE_BYTES, tile_bytes};
use crate::plan::Stretch;
use crate::sys::cuda::{Current, Stream};

/// The kernel's constant.
pub const TABLE_WORDS: usize = 416;
/// A kernel that waits on the link holds its SMs, so it gets few.
const CTAS_ACROSS_LINK: u32 = 16;

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct KernelPart {
    start: u32,
    end: u32,
    packed_start: u32,
    first_tile: u32,
    tile_bytes: u32,
    packed_tile_bytes: u32,
}

#[repr(C)]
#[derive(Clone)]
pub struct PackedLaunch {
    pub packed: u64,
    pub stride: u64,
    pub unfit: u64,
    tiles: u32,
    layer_tiles: Divisor,
    layers: Divisor,
    packed_layer_bytes: u32,
    part_count: u32,
    stretch_count: u32,
    start_count: u32,
    unused: u32,
    parts: [KernelPart; MOST_PARTS],
    stretches: KernelStretches,
    table: [u64; TABLE_WORDS],
}

const _: () = assert!(size_of::<PackedLaunch>() == 4064);

impl PackedLaunch {
    /// For layers of one format and the same stretches, with no blocks yet. `starts` leaves room in the table.
    pub fn new(format: &LayerFormat, stretches: &[Stretch], starts: &[u64]) -> Self {
        let mut parts = [KernelPart::default(); MOST_PARTS];
        let mut tiles = 0;
        for (target, part) in parts.iter_mut().zip(&format.parts) {
            let [tile, packed_tile] = match part.tile_groups {
                0 => [RAW_TILE_BYTES; 2],
                groups => [groups * GROUP_BYTES, tile_bytes(groups)],
            };
            *target = KernelPart {
                start: part.bytes.start as u32,
                end: part.bytes.end as u32,
                packed_start: part.packed_start as u32,
                first_tile: tiles,
                tile_bytes: tile as u32,
                packed_tile_bytes: packed_tile as u32,
            };
            tiles += part.bytes.len().div_ceil(tile) as u32;
        }
        let mut table = [0; TABLE_WORDS];
        table[..starts.len()].copy_from_slice(starts);
        Self {
            packed: 0,
            stride: 0,
            unfit: 0,
            tiles: 0,
            layer_tiles: Divisor::new(tiles.into()),
            layers: Divisor::new((starts.len() / stretches.len()) as u64),
            packed_layer_bytes: format.packed_bytes as u32,
            part_count: format.parts.len() as u32,
            stretch_count: stretches.len() as u32,
            start_count: starts.len() as u32,
            unused: 0,
            parts,
            stretches: for_kernel(stretches),
            table,
        }
    }

    pub fn most_blocks(&self) -> usize {
        TABLE_WORDS - self.start_count as usize
    }

    /// Each has its id, and its place among the packed ones.
    pub fn set_blocks(&mut self, blocks: impl ExactSizeIterator<Item = [u32; 2]>) {
        assert!(blocks.len() <= self.most_blocks());
        self.tiles = blocks.len() as u32 * self.layers.value() * self.layer_tiles.value();
        for (word, [id, place]) in self.table[self.start_count as usize..].iter_mut().zip(blocks) {
            *word = u64::from(id) | u64::from(place) << 32;
        }
    }

    /// # Safety
    /// The GPU reaches the blocks, the packed bytes and the flags. They and the kernels are kept until this has run.
    pub unsafe fn enqueue(
        &self,
        kernels: &Kernels,
        (current, stream): (&Current, Stream),
        packs: bool,
        crosses_link: bool,
    ) -> Result<()> {
        let ctas = if crosses_link { self.tiles.min(CTAS_ACROSS_LINK) } else { self.tiles };
        let grid = packing_grid(ctas);
        let kernel = if packs { &kernels.pack } else { &kernels.unpack };
        // SAFETY: `self` mirrors the kernel's argument; the caller vouches for the rest.
        unsafe { current.launch(stream, kernel, grid, self) }
    }
}
