//! The threads, streams and buffers that transfers run on. Each starts on first need, so a context
//! that only copies pageable memory never touches CUDA.

use super::bounce::Bounce;
use super::gpu::Gpu;
use super::preferences::GpuMethod;
use super::timeline::Timeline;
use crate::error::Result;
use crate::log::Log;
use crate::memory::Pool;
use crate::sys::cuda::{Device, PinnedBuffer};
use crate::sys::shelf::Shelf;
use crate::sys::workers::Workers;
use once_cell::sync::OnceCell;
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub device: u32,
    pub host_threads: u32,
    pub staging_lanes: u32,
    /// The size of each of a lane's two slots.
    pub staging_bytes: u64,
}

pub struct Resources {
    pub settings: Settings,
    pub log: Arc<Log>,
    workers: OnceCell<Arc<Workers>>,
    timeline: OnceCell<Arc<Timeline>>,
    gpu: OnceCell<Arc<Gpu>>,
    bounce_buffers: Arc<Shelf<PinnedBuffer>>,
}

impl Resources {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            log: Arc::default(),
            workers: OnceCell::new(),
            timeline: OnceCell::new(),
            gpu: OnceCell::new(),
            bounce_buffers: Shelf::new(settings.staging_lanes as usize),
        }
    }

    pub fn workers(&self) -> Result<&Arc<Workers>> {
        self.workers
            .get_or_try_init(|| Workers::start(self.settings.host_threads as usize).map(Arc::new))
    }

    pub fn timeline(&self) -> Result<&Arc<Timeline>> {
        self.timeline
            .get_or_try_init(|| Timeline::new(Device::open(self.settings.device)?).map(Arc::new))
    }

    pub fn gpu(&self) -> Result<&Arc<Gpu>> {
        let Settings { staging_lanes, staging_bytes, .. } = self.settings;
        self.gpu.get_or_try_init(|| {
            Gpu::new(
                self.timeline()?.clone(),
                staging_lanes as usize,
                staging_bytes,
                self.log.clone(),
            )
            .map(Arc::new)
        })
    }

    /// Waits for a pinned buffer through which to reach `device_pool`.
    pub fn bounce<'a>(&'a self, device_pool: &'a Pool, method: GpuMethod) -> Result<Bounce<'a>> {
        let (gpu, workers) = (self.gpu()?, self.workers()?);
        let make = || PinnedBuffer::new(&gpu.timeline.device, 2 * self.settings.staging_bytes, 1);
        Ok(Bounce {
            gpu,
            workers,
            buffer: self.bounce_buffers.lease(make)?,
            method,
            seams: device_pool.seams(),
        })
    }

    /// Lets go of what ended requests still hold, so that a release that follows frees at once.
    pub fn collect(&self) {
        if let Some(timeline) = self.timeline.get() {
            timeline.collect();
        }
    }
}
