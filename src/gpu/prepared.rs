//! Queues one launch of a prepared transfer.

use super::argument::{DeviceIds, IdList, pair_word};
use super::executor::Gpu;
use super::id_lists::{BadIdFlag, Ids};
use super::series::{Series, Target};
use super::spread::Spread;
use crate::error::Result;
use crate::layout::SKIPPED;
use crate::plan::{End, GpuDirection, Plan};
use crate::request::Holds;
use crate::sys::cuda::{Current, Stream};

/// A model waits for a load this small, as when sparse attention gathers its tokens. With more SMs it
/// ends an eighth sooner.
const SMALL_GATHER: u64 = 2 << 20;
const GATHER_CTAS: u64 = 8;

/// What a launch copies.
pub struct KernelLaunch<'a> {
    /// For one pair of blocks, whose ids mean nothing.
    pub template: &'a Plan,
    pub direction: GpuDirection,
    /// Of the source and of the destination, `count` each.
    pub ids: &'a [Ids; 2],
    pub count: usize,
    pub flags: [Option<&'a BadIdFlag>; 2],
}

impl Gpu {
    /// A flag that is not set.
    pub fn bad_id_flag(&self) -> Result<BadIdFlag> {
        let flag = BadIdFlag(self.kernels.lease_word()?);
        flag.take();
        Ok(flag)
    }

    /// With no `holds`, the launches need nothing but their arguments, so a graph can capture them.
    ///
    /// # Safety
    /// The template is a validated one between two pools that the GPU can reach, and the ids are
    /// checked against those. They, `self`, the flags, ids on the GPU and `holds` are kept until the
    /// stream has run what this queues.
    pub unsafe fn enqueue_prepared(
        &self,
        current: &Current,
        stream: Stream,
        launch: KernelLaunch,
        holds: Option<&mut Holds>,
    ) -> Result<()> {
        let KernelLaunch { template, direction, ids, count, flags } = launch;
        let device_ids = DeviceIds {
            lists: ids
                .each_ref()
                .map(|ids| if let Ids::OnGpu(list) = ids { *list } else { IdList::default() }),
            bad_ids: flags.map(|flag| flag.map_or(0, |flag| flag.0.address)),
        };
        let pair = |entry: usize| {
            let [src, dst] =
                ids.each_ref().map(|ids| if let Ids::OnHost(ids) = ids { ids[entry] } else { 0 });
            pair_word(if dst == SKIPPED { SKIPPED } else { src }, dst)
        };
        let has_host_ids = ids.iter().any(|ids| matches!(ids, Ids::OnHost(_)));
        let pairs: Vec<u64> = (0..if has_host_ids { count } else { 0 }).map(pair).collect();
        let mut spread = Spread::of(direction);
        if direction == GpuDirection::HostToDevice
            && count as u64 * template.bytes() <= SMALL_GATHER
        {
            spread = Spread::Narrow { host: End::Src, ctas: GATHER_CTAS };
        }
        let mut series =
            Series::new(Target { kernels: &self.kernels, current, stream }, spread, holds);
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            for copy in &template.copies {
                series.add_with_device_ids(copy, count, &pairs, device_ids)?;
            }
            series.launch()
        }
    }
}
