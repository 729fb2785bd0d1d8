//! Decides the pipeline of an operation that has packed entries at one end or both.
//!
//! Its chunks have whole layers. A file, a bucket and the GPU each need a slot of staging; the CPU packs and unpacks
//! memory where it lies. Between two packed ends the bytes pass as they are, and are unpacked only to be hashed.

use super::file::FileEngine;
use super::gpu::{GpuDirection, Method};
use super::leg::{Hop, Waypoint};
use super::path::GpuCopy;
use super::pipeline::{HostMove, PipelineRoute, wanted_chunk_bytes};
use super::query::{Capabilities, DigestScope, RouteQuery, Work};
use super::tier::Tier;
use crate::error::{Result, bail};
use crate::memory::{PackedPool, Storage};
use crate::packing::Format;
use crate::plan::blocks::Blocks;
use crate::plan::chunks::{ChunkSize, Chunks, PACKED_ALIGNMENT, Saved, layer_groups};
use crate::plan::copies::{Plan, Source};
use crate::plan::strided::End;
use std::ops::Range;

/// Refuses a format whose layers a slot cannot hold both packed and unpacked.
pub fn check_fits_staging(format: &Format, slot_bytes: u64) -> Result<()> {
    let needed =
        format.layers.iter().map(|it| (it.bytes + it.packed_bytes) as u64).max().unwrap_or(0);
    let needed = needed + PACKED_ALIGNMENT;
    if needed > slot_bytes {
        bail!(
            OutOfRange,
            "the context's staging_slot_bytes is {slot_bytes}, but packing this layout's largest layer needs {needed}"
        );
    }
    Ok(())
}

pub struct PackedChooser<'a> {
    pub query: &'a RouteQuery<'a>,
    pub capabilities: Capabilities,
    pub layers_per_pass: u32,
    pub is_hashed_on_cpu: bool,
}

fn hop<How>(from: Waypoint, to: Waypoint, how: How) -> Hop<How> {
    Hop { from, to, source: Source::Memory, how }
}

impl PackedChooser<'_> {
    fn end(&self, end: End) -> &Blocks<'_> {
        self.query.ends[end as usize]
    }

    fn is_packed(&self, end: End) -> bool {
        self.end(end).pool.packed().is_some()
    }

    pub fn choose(&self) -> PipelineRoute {
        let packed_end = if self.is_packed(End::Src) { End::Src } else { End::Dst };
        let other = packed_end.other();
        let is_on_host = |end: End| self.end(end).pool.storage().is_host();
        let is_on_gpu = self.end(other).pool.storage() == Storage::Device;
        let both_packed = self.is_packed(other);

        let unpacked = match both_packed {
            true => self.is_hashed_on_cpu.then_some(Waypoint::Slot(None)),
            false if is_on_host(other) || is_on_gpu => Some(Waypoint::Pool(other)),
            false => Some(Waypoint::Slot(Some(other))),
        };
        let has_unpacked_slot = matches!(unpacked, Some(Waypoint::Slot(_)));
        // A file cannot be read into memory that does not suit its sectors, nor written from it.
        let has_file = self.query.file().is_some();
        let packed = match is_on_host(packed_end) && !is_on_gpu && !(both_packed && has_file) {
            true => Waypoint::PackedPool(packed_end),
            false => match self.sector_to_read().filter(|_| !both_packed && !has_unpacked_slot) {
                Some(sector) => Waypoint::PackedSectors(sector),
                None => Waypoint::PackedSlot { is_second: has_unpacked_slot },
            },
        };
        let has_packed_slot = packed != Waypoint::PackedPool(packed_end);

        let (mut host_hops, mut gpu_hops) = (Vec::new(), Vec::new());
        let middle = |end: End| if self.is_packed(end) { Some(packed) } else { unpacked };
        host_hops.extend(middle(End::Src).and_then(|to| self.hop_at(End::Src, to)));
        if let Some(unpacked) = unpacked {
            let [from, to] = packed_end.arrange(packed, unpacked);
            if is_on_gpu {
                let direction =
                    packed_end.arrange(GpuDirection::HostToDevice, GpuDirection::DeviceToHost)[0];
                gpu_hops.push(hop(from, to, GpuCopy { direction, method: Method::Packed }));
            } else {
                host_hops.push(hop(from, to, HostMove::Packing(packed_end)));
            }
        }
        if self.query.work == Work::Copy {
            host_hops.extend(middle(End::Dst).and_then(|from| self.hop_at(End::Dst, from)));
        }

        let (chunks, bytes) = self.chunks(packed_end, has_unpacked_slot, is_on_gpu);
        PipelineRoute {
            chunks,
            slot_bytes: (has_packed_slot || has_unpacked_slot).then_some(bytes),
            host_hops,
            gpu_hops,
            hashed_at: unpacked.filter(|_| self.is_hashed_on_cpu),
            digest_scope: DigestScope::Layer,
        }
    }

    /// The hop between an end and a place that has its bytes in the same form, unless it is that place.
    fn hop_at(&self, end: End, middle: Waypoint) -> Option<Hop<HostMove>> {
        let pool = self.end(end).pool;
        let own = if self.is_packed(end) { Waypoint::PackedPool(end) } else { Waypoint::Pool(end) };
        let how = match (pool.file(), end) {
            _ if own == middle => return None,
            _ if pool.is_of_objects() => HostMove::Objects(end),
            (Some(_), End::Src) if matches!(middle, Waypoint::PackedSectors(_)) => {
                HostMove::Read(FileEngine::for_plain_runs(true, self.capabilities))
            }
            (Some(_), End::Src) => HostMove::Read(self.file_engine(end)),
            (Some(_), End::Dst) => HostMove::Write(self.file_engine(end)),
            (None, _) => HostMove::Copy,
        };
        let [from, to] = end.arrange(own, middle);
        Some(hop(from, to, how))
    }

    /// The most layers in a chunk.
    fn layers_at_once(&self, layer_bytes: u64) -> u32 {
        let room = self.capabilities.staging_slot_bytes - PACKED_ALIGNMENT;
        ((room / layer_bytes.max(1)).min(self.layers_per_pass.min(self.query.layers()).into())
            as u32)
            .max(1)
    }

    /// What the largest layer takes of a slot.
    fn layer_bytes(&self, has_both_forms: bool) -> u64 {
        let packed = self.query.ends.iter().find_map(|end| end.pool.packed());
        let layers = &packed.expect("one end is packed").format.layers;
        let bytes = layers.iter().map(|it| {
            if has_both_forms { it.bytes + it.packed_bytes } else { it.bytes.max(it.packed_bytes) }
        });
        bytes.max().unwrap_or(0) as u64
    }

    /// Packed layers seldom fill their last sector. If the source is such a file, this gives the size of the sectors to
    /// read whole, straight into staging. What packing saves of a slot makes the room for that.
    fn sector_to_read(&self) -> Option<u64> {
        let Blocks { pool, selection } = self.end(End::Src);
        let PackedPool { slots, format } = pool.packed()?;
        let Tier { direct, shortest_plain_run, .. } =
            Tier::of(slots, self.query, self.capabilities);
        let sector = direct.map(|it| it.sector.max(it.memory))?;
        let stride = slots.layout().present_planes().next()?.shape.block_stride;
        let layer_bytes = self.layer_bytes(false);
        let room = layer_bytes * u64::from(self.layers_at_once(layer_bytes));
        let suits = |Range { start, end }| {
            let first = selection.layers.start;
            let bytes = format.packed_bytes(first + start..first + end);
            end - start <= self.layers_at_once(layer_bytes)
                && bytes >= shortest_plain_run
                && bytes + 2 * sector <= room
        };
        let is_worthwhile = (slots.bases()[0] | stride | PACKED_ALIGNMENT).is_multiple_of(sector)
            && layer_groups(self.query.layers(), self.layers_per_pass).all(suits)
            && self.file_engine(End::Src) == FileEngine::Threads;
        is_worthwhile.then_some(sector)
    }

    /// Only the threads take runs that cut sectors, which any pass or any part of one may have.
    fn file_engine(&self, end: End) -> FileEngine {
        let kept = self.end(end).kept();
        let tier = Tier::of(kept.pool, self.query, self.capabilities);
        let is_cut = self.layers_at_once(self.layer_bytes(true))
            < self.layers_per_pass.min(self.query.layers());
        let of_layers = |layers| {
            let part = kept.with_layers(layers);
            FileEngine::choose(
                &Plan::new(part.placed(), part.placed(), None),
                [tier; 2],
                self.capabilities,
            )
        };
        let groups =
            layer_groups(self.query.layers(), if is_cut { 1 } else { self.layers_per_pass });
        let slower = |one, other| if one == FileEngine::Threads { one } else { other };
        groups.map(of_layers).reduce(slower).unwrap_or(FileEngine::Threads)
    }

    /// Also returns what a chunk needs of its slot.
    fn chunks(&self, packed_end: End, has_both_forms: bool, is_on_gpu: bool) -> (Chunks, u64) {
        let layer_bytes = self.layer_bytes(has_both_forms);
        let layers = self.layers_at_once(layer_bytes);
        let entry_bytes = (layer_bytes * u64::from(layers)).max(1);
        let count = self.end(packed_end).selection.ids.len() as u64;
        let limit = self.capabilities.staging_slot_bytes - PACKED_ALIGNMENT;
        let object_bytes = self.query.objects().map(|_| entry_bytes);
        let all_bytes = count * layer_bytes * u64::from(self.query.layers());
        let wanted = wanted_chunk_bytes(all_bytes, limit, object_bytes, is_on_gpu);
        let is_cut = layers < self.layers_per_pass.min(self.query.layers());
        let blocks = if is_cut { 1 } else { (wanted / entry_bytes).min(count).max(1) };
        let size = ChunkSize::Layers { blocks: blocks as usize, layers };

        let save = |end: &Blocks| Saved::new(end.pool.layout().clone(), end.placed());
        let chunks = |ends| Chunks::new(ends, self.query.listed, None, size, self.layers_per_pass);
        let as_kept =
            |end: End| save(&self.end(if self.is_packed(end) { end } else { packed_end }).kept());
        let packed = chunks([End::Src, End::Dst].map(as_kept));
        (
            chunks(self.query.ends.map(save)).with_packed(packed),
            blocks * entry_bytes + PACKED_ALIGNMENT,
        )
    }
}
