//! The GPU's kernels and staging, and the calls that queue one set of copies with them.

use super::copier::Copier;
use super::hash::Hasher;
use super::job::GpuJob;
use super::kernels::Kernels;
use super::packed::PackedJob;
use crate::error::Result;
use crate::plan::{GpuMethod, MethodChooser};
use crate::request::Holds;
use crate::staging::DeviceLanes;
use crate::stream::{Queue, Scheduler};
use std::sync::Arc;

pub struct Gpu {
    pub scheduler: Arc<Scheduler>,
    pub hasher: Hasher,
    pub(super) kernels: Kernels,
    pub(super) lanes: Arc<DeviceLanes>,
}

impl Gpu {
    /// Loads every kernel and makes its graphs now: at first use, either could wait for a held stream.
    pub fn new(scheduler: Arc<Scheduler>, lanes: Arc<DeviceLanes>) -> Result<Self> {
        Ok(Self {
            hasher: Hasher::load(scheduler.clone())?,
            kernels: Kernels::load(scheduler.clone())?,
            lanes,
            scheduler,
        })
    }

    /// For copies that have no route of ours, as when a peer's chunk is packed on a stream of our own.
    pub fn method_chooser(&self) -> MethodChooser {
        MethodChooser {
            wanted: GpuMethod::Automatic,
            batch_copy: self.scheduler.device.has_batch_copy(),
            staging_slot_bytes: self.lanes.slot_bytes,
        }
    }

    /// The jobs have one direction and one kind of source. Those of one method share their calls, launches and staging.
    ///
    /// With no `holds` it uses no staging or table, since making one can wait for another thread's stream.
    /// Packed jobs need them.
    ///
    /// # Safety
    /// The plans' ranges are device or pinned memory, as the direction says, and no destination
    /// overlaps another range. They, `self` and `holds` are kept until the stream has run what this queues.
    pub unsafe fn enqueue(
        &self,
        queue: &Queue,
        jobs: &[GpuJob],
        holds: Option<&mut Holds>,
    ) -> Result<()> {
        // SAFETY: the caller's contract is this call's.
        Copier::with(self, queue, None, |copier| unsafe { copier.add(jobs, holds) })
    }

    /// # Safety
    /// As `Copier::add_packed`.
    pub(super) unsafe fn enqueue_packed(
        &self,
        queue: &Queue,
        jobs: &[PackedJob],
        holds: &mut Holds,
    ) -> Result<()> {
        // SAFETY: the caller's contract is this call's.
        Copier::with(self, queue, None, |copier| unsafe { copier.add_packed(jobs, holds) })
    }
}
