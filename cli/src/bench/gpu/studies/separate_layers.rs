//! A runtime's pool with one `cuMemAlloc` for each layer, so that no 2-D copy can span its layers.

use super::inputs::StudyInputs;
use crate::api::Pool;
use crate::baseline::{Copies, DeviceBytes, copy_each};
use crate::bench::gpu::compare::BoundJob;
use crate::bench::job::PoolKind;
use anyhow::Result;
use kvlift::ffi::KVLIFT_STORAGE_DEVICE;

pub struct SeparateLayers {
    pub pool: Pool,
    _layers: Vec<DeviceBytes>,
}

impl SeparateLayers {
    /// It has the bytes of an offload's source, so the same blocks give the same destination.
    pub fn like_source_of(inputs: &StudyInputs, offload: &BoundJob) -> Result<Self> {
        let described = offload.job.layout(PoolKind::Runtime)?;
        let size = described.allocation_bytes;
        let mut layers = Vec::new();
        let mut memories = Vec::new();
        let mut copies = Copies::default();
        for index in 0..described.allocations {
            let layer = DeviceBytes::allocate(size as usize)?;
            copies.push(offload.bases.src + index * size, layer.address, size);
            // SAFETY: the result keeps the layer beside the pool, and each copy ends within its borrow.
            memories.push(unsafe {
                inputs.context.register(KVLIFT_STORAGE_DEVICE, layer.address, size as usize)
            }?);
            layers.push(layer);
        }
        // SAFETY: each source is an allocation of the job's pool, and each destination is new.
        unsafe { copy_each(Some(inputs.driver), &copies) }?;
        Ok(Self { pool: Pool::new(&described.layout, &memories)?, _layers: layers })
    }
}
