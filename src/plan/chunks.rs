//! Cuts an operation into chunks of bounded size, for a pipeline.
//!
//! One end *leads*: the one whose blocks are hashed and reported. A chunk is some whole blocks of that
//! end, or else one stretch of a single block, and chunks come in logical order. So digests can be
//! computed as the chunks go by, whatever the two layouts are.
//!
//! A transfer by layer makes several *passes* over its blocks, each for the next few layers.

use super::blocks::Placed;
use super::copies::{Part, Pattern, for_each_range, parts};
use super::strided::{End, Side, Strided};
use super::tiling::{Limits, Tiling};
use crate::layout::{Layout, SKIPPED, SavedSelection, Selection};
use std::ops::Range;
use std::sync::Arc;

/// A `Placed` that borrows nothing.
pub struct Saved {
    layout: Arc<Layout>,
    selection: SavedSelection,
    bases: Vec<u64>,
}

impl Saved {
    /// `layout` is the one that `placed` selects from.
    pub fn new(layout: Arc<Layout>, placed: Placed) -> Self {
        Self { layout, selection: placed.selection.save(), bases: placed.bases.to_vec() }
    }
}

pub struct Chunks {
    /// The leading one first.
    ends: [Saved; 2],
    leading: End,
    pattern: Option<Pattern>,
    /// The first entry of the leading id list that has anything selected.
    first_entry: usize,
    /// The fewest tokens in a cell, so that each such step has at most one row of cells in any plane.
    token_step: u64,
    layers_per_pass: u32,
    /// Of one pass: over entries, planes, steps of tokens, heads and the bytes of a cell. `None` if
    /// nothing is selected.
    tiling: Option<Tiling>,
    /// The same chunks of the packed bytes, if an end is packed.
    packed: Option<Box<Chunks>>,
}

/// How large the chunks are.
#[derive(Clone, Copy)]
pub enum ChunkSize {
    Bytes(u64),
    /// A chunk has all that its pass takes of a block, even if that is more bytes.
    WholeBlocks(u64),
    /// That many whole layers of that many blocks, whatever their bytes. With fewer layers than a pass, one block.
    Layers {
        blocks: usize,
        layers: u32,
    },
}

/// Packed bytes that follow the unpacked ones in a slot start at a multiple of this, as direct I/O needs.
pub const PACKED_ALIGNMENT: u64 = 4096;

/// The packed layers of some blocks. Those of the n-th start at `first + ids[n] * stride`, and have no gaps.
#[derive(Clone)]
pub struct PackedPlaces {
    pub first: u64,
    pub stride: u64,
    pub ids: Vec<u32>,
}

impl PackedPlaces {
    /// For a placement of a chunk of packed bytes, which has some.
    pub fn of(placement: &Placement) -> Self {
        let first = placement.iter().flat_map(|side| side.planes.iter().copied()).min();
        let Side { ids, block_stride, .. } = &placement[0];
        Self { first: first.expect("it has bytes"), stride: *block_stride, ids: ids.clone() }
    }

    pub fn address(&self, block: usize) -> u64 {
        self.first + u64::from(self.ids[block]) * self.stride
    }
}

/// What a chunk has of the bytes that make one digest of each of its blocks.
pub struct DigestPart {
    /// Among a block's digests.
    pub digest: usize,
    /// The selected planes that the digest covers.
    pub planes: Range<u32>,
    /// Whether this chunk has their first bytes, and whether it has their last.
    pub begins: bool,
    pub ends: bool,
}

pub struct Chunk {
    /// Of the leading end's id list.
    pub entries: Range<usize>,
    /// Whether this chunk has the first bytes that its pass takes of its blocks, and whether the last.
    pub begins: bool,
    pub ends: bool,
    /// The selected planes that it has bytes of, and whether it has those planes' first and last bytes.
    planes: Range<u32>,
    begins_planes: bool,
    ends_planes: bool,
    parts: Vec<Part>,
    /// The selected layers that it has bytes of.
    pub layers: Range<u32>,
    /// The same layers of the same blocks, if an end is packed.
    pub as_packed: Option<Arc<Chunk>>,
}

impl Chunks {
    /// A fill's source leads. A pass has at least one layer, and `u32::MAX` gives one pass.
    pub fn new(
        mut ends: [Saved; 2],
        leading: End,
        pattern: Option<Pattern>,
        size: ChunkSize,
        layers_per_pass: u32,
    ) -> Self {
        ends.swap(0, leading as usize);
        let lead = ends[0].selection.of(&ends[0].layout);
        let page = u64::from(lead.layout.tokens);
        let entries = lead.tokens.start / page..lead.tokens.end.div_ceil(page);
        let cell = lead.planes().map(|(_, plane)| plane.shape.cell).max().unwrap_or(0);
        let token_step =
            lead.planes().map(|(_, plane)| plane.shape.tokens_per_cell.into()).min().unwrap_or(1);
        let layers_per_pass = layers_per_pass.min(lead.layers.len() as u32);
        let planes = u64::from(layers_per_pass) * lead.roles.len() as u64;
        let extents = [
            entries.end - entries.start,
            planes,
            page.min(lead.token_count()).div_ceil(token_step),
            lead.heads.len() as u64,
            cell,
        ];
        let block = extents[1..].iter().copied().fold(1, u64::saturating_mul);
        let limits = match size {
            ChunkSize::Bytes(bytes) => Limits::bytes(bytes),
            ChunkSize::WholeBlocks(bytes) => Limits::bytes(bytes.max(block)),
            ChunkSize::Layers { blocks, layers } => {
                Limits { bytes: u64::MAX, blocks, planes: layers as usize * lead.roles.len() }
            }
        };
        let tiling = (!lead.is_empty()).then(|| Tiling::over(extents, limits));
        let first_entry = entries.start as usize;
        Self {
            first_entry,
            token_step,
            layers_per_pass,
            tiling,
            pattern,
            leading,
            ends,
            packed: None,
        }
    }

    /// Both are cut into the same layers and blocks.
    pub fn with_packed(self, packed: Self) -> Self {
        assert_eq!(self.count(), packed.count());
        Self { packed: Some(Box::new(packed)), ..self }
    }

    fn lead(&self) -> Selection<'_> {
        self.ends[0].selection.of(&self.ends[0].layout)
    }

    pub fn layers(&self) -> u32 {
        self.lead().layers.len() as u32
    }

    pub fn roles(&self) -> u32 {
        self.lead().roles.len() as u32
    }

    /// The layers of each pass, counted from the first that is selected, and the indices of its chunks.
    /// Those that have only skipped blocks are left out.
    pub fn passes(&self) -> Vec<(Range<u32>, Vec<Range<usize>>)> {
        let Some(tiling) = self.tiling else { return Vec::new() };
        let per_block = tiling.count() / tiling.count_along(0);
        let lead = self.lead();
        let mut wanted: Vec<Range<usize>> = Vec::new();
        for first in (0..tiling.count()).step_by(per_block) {
            let [entries, ..] = tiling.ranges(first);
            let ids = &lead.ids[self.first_entry..][entries.start as usize..entries.end as usize];
            match wanted.last_mut() {
                _ if ids.iter().all(|id| *id == SKIPPED) => {}
                Some(last) if last.end == first => last.end += per_block,
                _ => wanted.push(first..first + per_block),
            }
        }
        let of_pass = |(pass, layers)| {
            let shift = |chunks: &Range<usize>| {
                chunks.start + pass * tiling.count()..chunks.end + pass * tiling.count()
            };
            (layers, wanted.iter().map(shift).collect())
        };
        layer_groups(self.layers(), self.layers_per_pass).enumerate().map(of_pass).collect()
    }

    pub fn count(&self) -> usize {
        let passes = || self.layers().div_ceil(self.layers_per_pass) as usize;
        self.tiling.map_or(0, |tiling| tiling.count() * passes())
    }

    /// Visits all that the leading end selects in its pool.
    pub fn for_each_range(&self, mut visit: impl FnMut(Range<u64>)) {
        for_each_range(
            Placed { selection: &self.lead(), bases: &self.ends[0].bases },
            |_, range| visit(range),
        );
    }

    /// Where one selected layer of one block of the leading end lies in its pool.
    pub fn ranges_of_layer(&self, entry: usize, layer: u32) -> Vec<Range<u64>> {
        let lead = self.lead().with_layers(layer..layer + 1);
        let Range { start, end } = lead.tokens_of(entry);
        let first =
            entry as u64 * u64::from(lead.layout.tokens) + u64::from(start) - lead.tokens.start;
        let selection = lead.narrowed(first..first + u64::from(end - start));
        let mut ranges = Vec::new();
        let placed = Placed { selection: &selection, bases: &self.ends[0].bases };
        for_each_range(placed, |_, range| ranges.push(range));
        ranges
    }

    /// The chunk that has the bytes of the same blocks just before this one's. There must be one.
    pub fn before(&self, index: usize) -> usize {
        let tiling = self.tiling.expect("there is a chunk");
        let per_block = tiling.count() / tiling.count_along(0);
        if index.is_multiple_of(per_block) {
            index + per_block - 1 - tiling.count()
        } else {
            index - 1
        }
    }

    /// `index` is below `count()`.
    pub fn get(&self, index: usize) -> Chunk {
        let tiling = self.tiling.expect("there is a chunk");
        let window = tiling.ranges(index % tiling.count());
        let [entries, planes, tokens, heads, bytes] = window.clone();
        let entries =
            self.first_entry + entries.start as usize..self.first_entry + entries.end as usize;
        let first_layer = (index / tiling.count()) as u32 * self.layers_per_pass;
        let layers = first_layer..first_layer + self.layers_per_pass;
        let [lead, other] = (self.ends.each_ref())
            .map(|end| end.selection.of(&end.layout).with_layers(layers.clone()));
        let first_plane = first_layer * lead.roles.len() as u32;

        // The window's tokens count from the first one selected in each block.
        let at = |entry: usize, steps: u64| {
            let selected = lead.tokens_of(entry);
            entry as u64 * u64::from(lead.layout.tokens)
                + (u64::from(selected.start) + steps * self.token_step).min(selected.end.into())
        };
        let tokens = at(entries.start, tokens.start) - lead.tokens.start
            ..at(entries.end - 1, tokens.end) - lead.tokens.start;
        let lead = Placed { selection: &lead.narrowed(tokens.clone()), bases: &self.ends[0].bases };
        let other = Placed { selection: &other.narrowed(tokens), bases: &self.ends[1].bases };

        let cut = |mut part: Part| {
            let [first, end] = [planes.start, planes.end]
                .map(|edge| part.planes.partition_point(|plane| u64::from(*plane) < edge));
            let planes = first as u64..end as u64;
            part.planes = part.planes[first..end].iter().map(|it| first_plane + it).collect();
            let bytes = bytes.start..bytes.end.min(part.copy.run);
            if planes.is_empty() || bytes.is_empty() {
                return None;
            }
            let blocks = 0..part.copy.blocks() as u64;
            let rows = 0..part.copy.counts[0];
            part.copy = part.copy.cut([blocks, planes, rows, heads.clone(), bytes]);
            if self.leading == End::Dst {
                std::mem::swap(&mut part.copy.src, &mut part.copy.dst);
            }
            Some(part)
        };
        let begins_from = |axis: usize| window[axis..].iter().all(|range| range.start == 0);
        let ends_from = |axis: usize| (axis..5).all(|it| window[it].end == tiling.extents()[it]);
        let roles = self.roles();
        let layer_at =
            |plane: u64| (first_layer + (plane as u32).div_ceil(roles)).min(self.layers());
        Chunk {
            layers: layer_at(planes.start - planes.start % u64::from(roles))..layer_at(planes.end),
            as_packed: self.packed.as_ref().map(|packed| Arc::new(packed.get(index))),
            entries,
            begins: begins_from(1),
            ends: ends_from(1),
            planes: first_plane + planes.start as u32..first_plane + planes.end as u32,
            begins_planes: begins_from(2),
            ends_planes: ends_from(2),
            parts: parts(lead, other, self.pattern).into_iter().filter_map(cut).collect(),
        }
    }
}

/// Cuts that many layers into groups of `size`, of which the last may be smaller.
pub fn layer_groups(layers: u32, size: u32) -> impl Iterator<Item = Range<u32>> {
    (0..layers)
        .step_by(size as usize)
        .map(move |first| first..first.saturating_add(size).min(layers))
}

/// A place that holds a chunk's bytes: one side for each of its parts.
pub type Placement = Vec<Side>;

impl Chunk {
    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|part| part.copy.bytes()).sum()
    }

    /// In order, for blocks of `planes` selected planes with a digest for every `per_digest` of them.
    /// A chunk that lies beyond the last plane, in a last pass that is short, has none.
    pub fn digest_parts(&self, planes: u32, per_digest: u32) -> Vec<DigestPart> {
        let Range { start, end } = self.planes;
        if start >= planes {
            return Vec::new();
        }
        let part = |digest: u32| {
            let planes = digest * per_digest..(digest + 1) * per_digest;
            DigestPart {
                digest: digest as usize,
                begins: start < planes.start || start == planes.start && self.begins_planes,
                ends: end > planes.end || end == planes.end && self.ends_planes,
                planes,
            }
        };
        (start / per_digest..end.min(planes).div_ceil(per_digest)).map(part).collect()
    }

    pub fn end(&self, end: End) -> Placement {
        self.parts.iter().map(|part| part.copy.side(end).clone()).collect()
    }

    /// In the `bytes()` from `buffer` on, laid out like one of the ends or else in logical order.
    pub fn packed(&self, mut buffer: u64, mirrored: Option<End>) -> Placement {
        let pack = |Part { copy, .. }: &Part| {
            buffer += copy.bytes();
            copy.packed(buffer - copy.bytes(), mirrored)
        };
        self.parts.iter().map(pack).collect()
    }

    /// For packed bytes: from `buffer` on, with each block's layers side by side as in their pool. Each block has whole
    /// sectors of that size to itself, and lies in them as it does in the source's.
    pub fn side_by_side(&self, buffer: u64, sector: u64) -> Placement {
        let mut placement = self.end(End::Src);
        let first = PackedPlaces::of(&placement).first;
        let lead_in = first % sector;
        for Side { ids, planes, block_stride, .. } in &mut placement {
            *ids = (0..ids.len() as u32).collect();
            planes.iter_mut().for_each(|plane| *plane = *plane - first + buffer + lead_in);
            *block_stride =
                (lead_in + self.bytes() / self.entries.len() as u64).next_multiple_of(sector);
        }
        placement
    }

    pub fn copies(&self, from: &Placement, to: &Placement) -> Vec<Strided> {
        let sides = from.iter().cloned().zip(to.iter().cloned());
        self.parts
            .iter()
            .zip(sides)
            .map(|(part, (from, to))| part.copy.between(from, to).simplified())
            .collect()
    }

    /// Where each block's bytes are in a placement.
    pub fn contents(&self, placement: &Placement) -> Contents {
        let mut contents = Contents { parts: Vec::new(), shares: Vec::new() };
        for (index, (part, side)) in self.parts.iter().zip(placement).enumerate() {
            let copy = part.copy.between(side.clone(), side.clone()).with_axes_folded();
            contents.parts.push(PlacedPart { copy, planes: part.planes.clone() });
            for block in 0..part.copy.blocks() {
                let entry = part.entries.get(block);
                contents.shares.push(Share { entry, token: part.token, part: index, block });
            }
        }
        contents.shares.sort_unstable();
        contents
    }
}

/// Where the bytes of each of a chunk's blocks lie.
pub struct Contents {
    parts: Vec<PlacedPart>,
    /// Ascending.
    shares: Vec<Share>,
}

struct PlacedPart {
    /// From the placement onto itself.
    copy: Strided,
    /// Where each of the copy's planes stands among the selected ones.
    planes: Vec<u32>,
}

/// What one part has of one block of the leading end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Share {
    entry: usize,
    token: u32,
    part: usize,
    /// Among the part's blocks.
    block: usize,
}

/// One plane of a share. These sort into logical order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SharePlane {
    selected_plane: u32,
    share: Share,
    /// Among the part's planes.
    plane: usize,
}

impl Contents {
    /// Visits the (address, size) ranges of one block of the leading end, in logical order.
    pub fn for_each_range(&self, entry: usize, visit: impl FnMut(u64, u64)) {
        self.for_each_range_in(entry, 0..u32::MAX, visit);
    }

    /// As `for_each_range`, within some of the selected planes.
    pub fn for_each_range_in(
        &self,
        entry: usize,
        wanted: Range<u32>,
        mut visit: impl FnMut(u64, u64),
    ) {
        let mut planes = Vec::new();
        for (share, within) in self.shares_in(entry, wanted) {
            let selected = &self.parts[share.part].planes;
            let share_plane = |plane| SharePlane { selected_plane: selected[plane], share, plane };
            planes.extend(within.map(share_plane));
        }
        planes.sort_unstable();
        for SharePlane { share, plane, .. } in planes {
            let copy = &self.parts[share.part].copy;
            copy.for_each_run_in(share.block, plane, |address, _, size| visit(address, size));
        }
    }

    /// The total size of the ranges that `for_each_range_in` visits.
    pub fn bytes_in(&self, entry: usize, wanted: Range<u32>) -> u64 {
        let bytes = |(share, planes): (Share, Range<usize>)| {
            let Strided { counts, run, .. } = self.parts[share.part].copy;
            planes.len() as u64 * counts[0] * counts[1] * run
        };
        self.shares_in(entry, wanted).map(bytes).sum()
    }

    /// One block's shares, each with those of its part's planes that are wanted.
    fn shares_in(
        &self,
        entry: usize,
        wanted: Range<u32>,
    ) -> impl Iterator<Item = (Share, Range<usize>)> {
        let first = self.shares.partition_point(|share| share.entry < entry);
        let shares = self.shares[first..].iter().take_while(move |share| share.entry == entry);
        shares.map(move |share| {
            let selected = &self.parts[share.part].planes;
            let [first, end] =
                [wanted.start, wanted.end].map(|edge| selected.partition_point(|it| *it < edge));
            (*share, first..end)
        })
    }
}
