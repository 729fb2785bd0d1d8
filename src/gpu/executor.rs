//! What a context keeps for its GPU: the kernels, the streams and the staging.

use super::hash::Hasher;
use super::kernels::Kernels;
use crate::error::Result;
use crate::plan::{GpuMethod, MethodChooser};
use crate::staging::DeviceLanes;
use crate::stream::Scheduler;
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
}
