//! Stages a copy in a buffer that has the host's bytes in the host's own order.
//!
//! A plan has a strided copy for each shape of plane, and for each place in a long page that a short
//! page goes to. Taken alone, each may have short runs on the host, though together they cover whole
//! blocks. A mirror finds the contiguous *windows* that the selection makes of a host block. Those
//! cross the link as they are, whatever lies in them.

use super::blocks::Placed;
use super::copies::{Plan, rows};
use super::strided::{End, Side, Strided};
use crate::layout::{Layout, Piece, Plane, Ranges, SKIPPED, Selection};
use std::ops::Range;

pub struct Mirror<'a> {
    host: Placed<'a>,
    device: Placed<'a>,
    host_end: End,
    sections: Vec<Section>,
}

/// Some layers of the host's blocks that have the same tokens selected.
struct Section {
    piece: Piece,
    /// Counted from the first selected layer.
    layers: Range<u32>,
    windows: Vec<Window>,
    /// Of a buffer that has the windows of each block end to end.
    layout: Layout,
    block_bytes: u64,
}

/// Contiguous bytes of a host block, all of which are selected.
struct Window {
    /// In block 0.
    addresses: Range<u64>,
    block_stride: u64,
    /// The bytes that the planes found so far have in it.
    covered: u64,
}

/// As much of a section as one buffer holds.
pub struct MirrorTile<'a> {
    mirror: &'a Mirror<'a>,
    section: &'a Section,
    entries: Range<usize>,
}

/// The copies that take bytes through a buffer on the GPU.
#[derive(Default)]
pub struct Stage {
    /// Between the host and the buffer.
    pub link: Vec<Strided>,
    /// Between the buffer and the device pool.
    pub device: Vec<Strided>,
}

impl<'a> Mirror<'a> {
    /// `None` if the selection leaves gaps within the host's regions, or a layer outgrows the buffer.
    pub fn of(ends: [Placed<'a>; 2], host_end: End, buffer_bytes: u64) -> Option<Self> {
        let host = ends[host_end as usize];
        let device = ends[host_end.other() as usize];
        // A window would then have bytes of a skipped block.
        if device.selection.has_skips && !device.selection.pairs_with(host.selection) {
            return None;
        }
        let mut sections = Vec::new();
        for piece in host.selection.pieces() {
            for layers in fitting_layers(host.selection, &piece.tokens, buffer_bytes)? {
                sections.push(Section::new(host, piece.clone(), layers, buffer_bytes)?);
            }
        }
        Some(Self { host, device, host_end, sections })
    }

    /// The most runs that cross the link.
    pub fn run_count(&self) -> u64 {
        self.sections.iter().map(|it| (it.piece.entries.len() * it.windows.len()) as u64).sum()
    }

    pub fn tiles(&self) -> impl Iterator<Item = MirrorTile<'_>> {
        self.sections.iter().flat_map(move |section| {
            let Range { start, end } = section.piece.entries;
            let step = section.layout.blocks as usize;
            let tile = move |first: usize| MirrorTile {
                mirror: self,
                section,
                entries: first..end.min(first + step),
            };
            (start..end).step_by(step).map(tile)
        })
    }
}

fn region_bytes(selection: &Selection, plane: &Plane, tokens: &Range<u32>) -> u64 {
    rows(plane, tokens.clone()) * selection.heads.len() as u64 * plane.shape.cell
}

/// Cuts the selected layers so that a block's bytes in each group fit the buffer. No group is empty of bytes.
fn fitting_layers(
    host: &Selection,
    tokens: &Range<u32>,
    buffer_bytes: u64,
) -> Option<Vec<Range<u32>>> {
    let mut groups: Vec<Range<u32>> = Vec::new();
    let mut room = 0;
    for layer in 0..host.layers.len() as u32 {
        let planes = host.with_layers(layer..layer + 1).planes();
        let bytes: u64 = planes.map(|(_, plane)| region_bytes(host, plane, tokens)).sum();
        if bytes > room {
            groups.push(layer..layer);
            room = buffer_bytes;
        }
        room = room.checked_sub(bytes)?;
        if let Some(group) = groups.last_mut() {
            group.end = layer + 1;
        }
    }
    Some(groups)
}

impl Section {
    fn new(host: Placed, piece: Piece, layers: Range<u32>, buffer_bytes: u64) -> Option<Self> {
        let selection = host.selection.with_layers(layers.clone());
        let mut planes: Vec<(u64, usize, &Plane)> = Vec::new();
        for (index, (_, plane)) in selection.planes_with_absent().enumerate() {
            if plane.is_present() {
                planes.push((host.first_cell(plane, piece.tokens.start), index, plane));
            }
        }
        planes.sort_unstable_by_key(|(start, ..)| *start);

        let mut offsets = vec![0; selection.layers.len() * selection.roles.len()];
        let mut windows: Vec<Window> = Vec::new();
        // The bytes in the windows before the last.
        let mut before = 0;
        for (start, index, plane) in planes {
            let block_stride = plane.shape.block_stride;
            let joins = |it: &Window| start <= it.addresses.end && it.block_stride == block_stride;
            if !windows.last().is_some_and(joins) {
                before += windows.last().map_or(0, |window| window.covered);
                windows.push(Window { addresses: start..start, block_stride, covered: 0 });
            }
            let window = windows.last_mut()?;
            let end = start
                + (rows(plane, piece.tokens.clone()) - 1) * plane.shape.token_stride
                + (selection.heads.len() as u64 - 1) * plane.shape.head_stride
                + plane.shape.cell;
            window.addresses.end = window.addresses.end.max(end);
            window.covered += region_bytes(&selection, plane, &piece.tokens);
            offsets[index] = before + (start - window.addresses.start);
        }
        // No two cells overlap, so a window that has as many selected bytes as it spans has no gap.
        if !windows.iter().all(|it| it.covered == it.addresses.end - it.addresses.start) {
            return None;
        }
        let block_bytes = before + windows.last()?.covered;
        let blocks = (buffer_bytes / block_bytes).min(piece.entries.len() as u64) as u32;
        let layout = selection.relocated(blocks, piece.tokens.len() as u32, &offsets, block_bytes);
        Some(Self { piece, layers, windows, layout, block_bytes })
    }
}

impl MirrorTile<'_> {
    /// What it needs of a buffer, at most.
    pub fn bytes(&self) -> u64 {
        self.entries.len() as u64 * self.section.block_bytes
    }

    /// Adds its copies, through the `bytes()` at `buffer`.
    pub fn add_to(&self, stage: &mut Stage, buffer: u64) {
        let Mirror { host, device, host_end, .. } = *self.mirror;
        let Section { piece, layers, windows, layout, block_bytes } = self.section;
        let ids = &host.selection.ids[self.entries.clone()];
        // The buffer has the blocks in the host's order, so that neighbours cross as one run.
        let mut order: Vec<usize> = (0..ids.len()).filter(|it| ids[*it] != SKIPPED).collect();
        if order.is_empty() {
            return;
        }
        order.sort_unstable_by_key(|block| ids[*block]);
        let mut places = vec![SKIPPED; ids.len()];
        (0..).zip(&order).for_each(|(place, block)| places[*block] = place);

        let mut start = buffer;
        for window in windows {
            let side = |ids, plane, block_stride| Side {
                ids,
                planes: vec![plane],
                block_stride,
                strides: [0, 0],
            };
            let host_ids = order.iter().map(|block| ids[*block]).collect();
            let on_host = side(host_ids, window.addresses.start, window.block_stride);
            let in_buffer = side((0..order.len() as u32).collect(), start, *block_bytes);
            let [src, dst] = host_end.arrange(on_host, in_buffer);
            stage.link.push(Strided { counts: [1, 1], run: window.covered, src, dst });
            start += window.covered;
        }

        let first = self.entries.start as u64 * u64::from(host.selection.layout.tokens)
            + u64::from(piece.tokens.start)
            - host.selection.tokens.start;
        let tokens = first..first + (ids.len() * piece.tokens.len()) as u64;
        let on_device = device.selection.narrowed(tokens).with_layers(layers.clone());
        let ranges = Ranges { may_skip: true, ..Ranges::default() };
        let in_buffer = layout.select("buffer", &places, &ranges).expect("it has room for a tile");
        let [src, dst] = host_end.arrange(
            Placed { selection: &in_buffer, bases: std::slice::from_ref(&buffer) },
            Placed { selection: &on_device, bases: device.bases },
        );
        stage.device.append(&mut Plan::merged(src, dst).copies);
    }
}
