//! The threads, streams and buffers that transfers run on. Each starts on first need, so a context
//! that only copies pageable memory never touches CUDA. Whatever may start a thread goes through `starter`.

use super::counters::Counters;
use super::gpu::Gpu;
use super::herald::Herald;
use super::nixl::{Nixl, NixlSettings};
use super::pipeline::Staging;
use super::preferences::{Policy, Preferences};
use super::remote::Network;
use super::timeline::Timeline;
use crate::error::{Error, Result};
use crate::log::{Level, Log};
use crate::sys::cuda::Device;
use crate::sys::disk::{Disk, Posix};
use crate::sys::fork::Presence;
use crate::sys::janitor::Janitor;
use crate::sys::starter::Starter;
use crate::sys::workers::Workers;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub device: u32,
    pub host_threads: u32,
    pub staging_lanes: u32,
    /// The size of each slot of staging.
    pub staging_slot_bytes: u64,
}

pub struct Resources {
    pub settings: Settings,
    pub log: Arc<Log>,
    pub counters: Counters,
    pub staging: Arc<Staging>,
    workers: OnceCell<Arc<Workers>>,
    herald: OnceCell<Arc<Herald>>,
    disk: OnceCell<Arc<Disk>>,
    timeline: OnceCell<Arc<Timeline>>,
    gpu: OnceCell<Arc<Gpu>>,
    nixl: Option<Nixl>,
    pub(super) in_flight: AtomicUsize,
    starter: Arc<Starter>,
    /// Last, so that it outlives the threads.
    _presence: Presence,
}

impl Resources {
    pub fn new(
        settings: Settings,
        nixl: Option<NixlSettings>,
        preferences: Preferences,
    ) -> Result<Self> {
        let (_presence, log) = (Presence::default(), Arc::<Log>::default());
        let starter = Arc::new(Starter::new()?);
        let load = |nixl| Nixl::load(nixl, preferences, log.clone(), starter.clone());
        let nixl = nixl.map(load).transpose()?;
        let (counters, workers, herald, disk, timeline, gpu, in_flight) = Default::default();
        let staging =
            Arc::new(Staging::new(settings.staging_lanes as usize, settings.staging_slot_bytes));
        Ok(Self {
            settings,
            log,
            counters,
            staging,
            workers,
            herald,
            disk,
            timeline,
            gpu,
            nixl,
            in_flight,
            starter,
            _presence,
        })
    }

    pub fn nixl(&self) -> Result<&Nixl> {
        self.nixl.as_ref().ok_or_else(|| {
            Error::NixlUnavailable("the context was made without options.nixl".into())
        })
    }

    pub fn network(&self) -> Result<&Arc<Network>> {
        self.nixl()?.network(self.workers()?, || {
            self.timeline().ok().map(|timeline| timeline.device.clone())
        })
    }

    /// NIXL's file I/O, if it is wanted and works.
    pub fn posix(&self, preferences: Preferences) -> Option<&Arc<Posix>> {
        self.nixl
            .as_ref()
            .filter(|_| preferences.policy == Policy::PreferNixl)?
            .posix(self.disk().ok()?)
    }

    fn start_once<'a, T: Send>(
        &self,
        cell: &'a OnceCell<Arc<T>>,
        start: impl FnOnce() -> Result<T> + Send,
    ) -> Result<&'a Arc<T>> {
        cell.get_or_try_init(|| self.starter.run(start).map(Arc::new))
    }

    pub(super) fn workers(&self) -> Result<&Arc<Workers>> {
        let count = self.settings.host_threads as usize;
        self.start_once(&self.workers, || Workers::start("kvlift-worker", count))
    }

    pub(super) fn herald(&self) -> Result<&Arc<Herald>> {
        self.start_once(&self.herald, Herald::start)
    }

    pub fn disk(&self) -> Result<&Arc<Disk>> {
        let mut started = false;
        let disk = self.start_once(&self.disk, || Disk::start().inspect(|_| started = true))?;
        if started && let Err(error) = disk.check_ring() {
            self.log.write(Level::Warning, &format!("using threads for file I/O: {error}"));
        }
        Ok(disk)
    }

    pub fn timeline(&self) -> Result<&Arc<Timeline>> {
        self.start_once(&self.timeline, || {
            Timeline::new(Device::open(self.settings.device, Janitor::new(self.starter.clone()))?)
        })
    }

    pub fn gpu(&self) -> Result<&Arc<Gpu>> {
        let Settings { staging_lanes, staging_slot_bytes, .. } = self.settings;
        self.start_once(&self.gpu, || {
            Gpu::new(
                self.timeline()?.clone(),
                staging_lanes as usize,
                staging_slot_bytes,
                self.log.clone(),
            )
        })
    }

    /// The staging allocated so far, on the host and on the GPU.
    pub fn staging_used(&self) -> (u64, u64) {
        let network = self.nixl.as_ref().and_then(Nixl::started_network);
        let (host, device) = network.map_or((0, 0), |network| network.staging_used());
        (
            host + self.staging.allocated_bytes(),
            device + self.gpu.get().map_or(0, |gpu| gpu.staging_used()),
        )
    }

    /// Lets go of what ended requests still hold, so that a release that follows frees at once.
    pub fn collect(&self) {
        if let Some(timeline) = self.timeline.get() {
            timeline.collect();
        }
    }
}
