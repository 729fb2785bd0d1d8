//! Copies between a device pool and packed entries in pinned memory.
//!
//! It is the staged method, with kernels that pack as they gather, or unpack as they scatter. So only packed bytes
//! cross the link.

use super::kernels::Kernels;
use super::packed_launch::{PackedLaunch, TABLE_WORDS};
use super::staged::Slots;
use super::unfit::UnfitFlags;
use crate::error::Result;
use crate::packing::Format;
use crate::plan::{Blocks, End, HashInput, PackedPlaces, Side, Strided};
use crate::stream::Queue;
use std::ops::Range;
use std::sync::Arc;

/// On shorter runs the driver takes longer over each than the link does, so the kernel crosses the link itself.
const SHORTEST_STAGED_RUN: u64 = 16 << 10;
/// The rest of a launch's table is for its blocks.
const MOST_STARTS: usize = TABLE_WORDS * 5 / 8;

/// The device's end of one copy.
pub struct PackedCopy {
    /// The end that is packed.
    host_end: End,
    format: Arc<Format>,
    /// The entry's layer that is selected first.
    first_layer: u32,
    /// Each has all of the selected blocks.
    inputs: Vec<HashInput>,
    pub unfit: Option<Arc<UnfitFlags>>,
}

/// Some blocks and layers of a copy.
pub struct PackedJob<'a> {
    pub copy: &'a PackedCopy,
    /// In the copy's id list.
    pub entries: Range<usize>,
    /// Counted from the first that is selected.
    pub layers: Range<u32>,
    /// Those of these entries and layers.
    pub places: PackedPlaces,
    pub seams: &'a [u64],
}

impl PackedCopy {
    /// One end is packed, and the other has whole blocks in device memory.
    pub fn new(ends: [&Blocks; 2], unfit: Option<Arc<UnfitFlags>>) -> Self {
        let host_end = if ends[0].pool.packed().is_some() { End::Src } else { End::Dst };
        let [host, device] = [host_end, host_end.other()].map(|end| ends[end as usize]);
        Self {
            host_end,
            format: host.pool.packed().expect("one end is packed").format.clone(),
            first_layer: host.selection.layers.start,
            inputs: HashInput::of_layers(device.placed(), 0, u32::MAX),
            unfit,
        }
    }

    /// For a copy whose packed end is in pinned memory.
    pub fn whole<'a>(&'a self, ends: [&'a Blocks; 2]) -> PackedJob<'a> {
        let host = ends[self.host_end as usize];
        let entries = self.inputs.first().map_or(0..0, |input| input.entries.clone());
        let slots = &host.pool.packed().expect("that end is packed").slots;
        let first_plane = slots.layout().present_planes().next().expect("one is present");
        let places = PackedPlaces {
            first: slots.bases()[0] + self.format.start_of(self.first_layer),
            stride: first_plane.shape.block_stride,
            ids: host.selection.ids[entries.clone()].to_vec(),
        };
        let layers = 0..host.selection.layers.len() as u32;
        PackedJob { copy: self, entries, layers, places, seams: slots.seams() }
    }

    /// Those of some selected layers of one entry.
    fn packed_bytes(&self, layers: Range<u32>) -> u64 {
        self.format.packed_bytes(self.first_layer + layers.start..self.first_layer + layers.end)
    }

    /// Between them they take those selected layers. `packed` counts from the first of those.
    fn launches_for(&self, layers: &Range<u32>) -> Vec<PackedLaunch> {
        let format_of = |layer: u32| &self.format.layers[(self.first_layer + layer) as usize];
        let mut launches = Vec::new();
        for HashInput { layers: own, stretches, starts, .. } in &self.inputs {
            let (mut first, end) = (own.start.max(layers.start), own.end.min(layers.end));
            while first < end {
                let alike = (first..end).take_while(|it| format_of(*it) == format_of(first));
                let count = alike.take(MOST_STARTS / stretches.len()).count();
                let starts = &starts[(first - own.start) as usize * stretches.len()..];
                let mut launch = PackedLaunch::new(
                    format_of(first),
                    stretches,
                    &starts[..count * stretches.len()],
                );
                launch.packed = self.packed_bytes(layers.start..first);
                launches.push(launch);
                first += count as u32;
            }
        }
        launches
    }
}

impl<'a> PackedJob<'a> {
    pub fn host_end(&self) -> End {
        self.copy.host_end
    }

    pub fn bytes(&self) -> u64 {
        self.entries.len() as u64 * self.copy.packed_bytes(self.layers.clone())
    }

    pub fn suits_staging(&self) -> bool {
        self.copy.packed_bytes(self.layers.clone()) >= SHORTEST_STAGED_RUN
    }

    /// Gives `add` the launches for those entries, which lie at those places.
    fn launch_for(
        &self,
        kernels: &Kernels,
        models: &[PackedLaunch],
        entries: &[usize],
        places: &PackedPlaces,
        mut add: impl FnMut(PackedLaunch) -> Result<()>,
    ) -> Result<()> {
        let HashInput { entries: all, ids, .. } = &self.copy.inputs[0];
        for model in models {
            let step = model.most_blocks();
            for (entries, at) in entries.chunks(step).zip(places.ids.chunks(step)) {
                let mut launch = model.clone();
                launch.set_blocks(
                    entries.iter().zip(at).map(|(entry, place)| [ids[entry - all.start], *place]),
                );
                (launch.packed, launch.stride) = (places.first + model.packed, places.stride);
                if let Some(unfit) = &self.copy.unfit {
                    launch.unfit = unfit.add(kernels, entries)?;
                }
                add(launch)?;
            }
        }
        Ok(())
    }

    /// With no staging.
    ///
    /// # Safety
    /// As `Copier::add_packed`.
    pub(super) unsafe fn enqueue(&self, kernels: &Kernels, queue: &Queue) -> Result<()> {
        let (models, entries) =
            (self.copy.launches_for(&self.layers), Vec::from_iter(self.entries.clone()));
        let packs = self.host_end() == End::Dst;
        // SAFETY: the caller's contract is this call's.
        self.launch_for(kernels, &models, &entries, &self.places, |launch| unsafe {
            launch.enqueue(kernels, (&queue.current, queue.stream), packs, true)
        })
    }

    /// # Safety
    /// As `Copier::add_packed`.
    pub(super) unsafe fn stage(&self, kernels: &Kernels, slots: &mut Slots<'a, '_>) -> Result<()> {
        let place_of = |entry: usize| self.places.ids[entry - self.entries.start];
        // Neighbours on the host then cross as one copy.
        let mut order = Vec::from_iter(self.entries.clone());
        order.sort_unstable_by_key(|entry| place_of(*entry));
        let mut first = self.layers.start;
        while first < self.layers.end {
            let fits = |end: &u32| self.copy.packed_bytes(first..*end) <= slots.slot_bytes();
            let end = (first + 1..=self.layers.end)
                .take_while(fits)
                .last()
                .expect("a slot holds a layer");
            let (run, models) =
                (self.copy.packed_bytes(first..end), self.copy.launches_for(&(first..end)));
            let on_host = self.places.first + self.copy.packed_bytes(self.layers.start..first);
            for entries in
                order.chunks((slots.slot_bytes() / run.max(1)) as usize).filter(|_| run > 0)
            {
                // SAFETY: the caller's contract is this call's.
                let buffer = unsafe { slots.reserve(run * entries.len() as u64) }?;
                let in_buffer = PackedPlaces {
                    first: buffer,
                    stride: run,
                    ids: (0..entries.len() as u32).collect(),
                };
                self.launch_for(kernels, &models, entries, &in_buffer, |launch| {
                    slots.add_launch(launch);
                    Ok(())
                })?;
                let side = |ids, plane, block_stride| Side {
                    ids,
                    planes: vec![plane],
                    block_stride,
                    strides: [0, 0],
                };
                let host = side(
                    entries.iter().map(|it| place_of(*it)).collect(),
                    on_host,
                    self.places.stride,
                );
                let [src, dst] = self.host_end().arrange(host, side(in_buffer.ids, buffer, run));
                slots.add_link(Strided { counts: [1, 1], run, src, dst }, self.seams);
            }
            first = end;
        }
        Ok(())
    }
}
