//! The threads, streams and buffers that transfers run on. Each starts on first need, so a context
//! that only copies pageable memory never touches CUDA.

use super::counters::Counters;
use super::gpu::Gpu;
use super::nixl::{Nixl, NixlSettings};
use super::pipeline::Staging;
use super::preferences::{Policy, Preferences};
use super::remote::Network;
use super::request::Request;
use super::timeline::{Broken, HostWork, Order, Timeline};
use crate::error::{Error, Result};
use crate::log::{Level, Log};
use crate::sys::cuda::Device;
use crate::sys::disk::{Disk, Posix};
use crate::sys::fork::Presence;
use crate::sys::priority::Priority;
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
    pub staging_bytes: u64,
}

pub struct Resources {
    pub settings: Settings,
    pub log: Arc<Log>,
    pub counters: Counters,
    pub(super) staging: Arc<Staging>,
    workers: OnceCell<Arc<Workers>>,
    /// Runs the caller's callbacks. Nothing waits for it, so they may do anything.
    herald: OnceCell<Arc<Workers>>,
    disk: OnceCell<Arc<Disk>>,
    timeline: OnceCell<Arc<Timeline>>,
    gpu: OnceCell<Arc<Gpu>>,
    nixl: Option<Nixl>,
    pub(super) in_flight: AtomicUsize,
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
        let nixl = nixl.map(|nixl| Nixl::load(nixl, preferences, log.clone())).transpose()?;
        let (counters, workers, herald, disk, timeline, gpu, in_flight) = Default::default();
        let staging =
            Arc::new(Staging::new(settings.staging_lanes as usize, settings.staging_bytes));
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
            .filter(|_| preferences.policy != Policy::PreferNative)?
            .posix(self.disk().ok()?)
    }

    pub(super) fn workers(&self) -> Result<&Arc<Workers>> {
        self.workers.get_or_try_init(|| {
            Workers::start("kvlift-worker", self.settings.host_threads as usize, || {})
                .map(Arc::new)
        })
    }

    fn herald(&self) -> Result<&Arc<Workers>> {
        self.herald.get_or_try_init(|| Workers::start("kvlift-callback", 1, || {}).map(Arc::new))
    }

    pub fn disk(&self) -> Result<&Arc<Disk>> {
        let mut started = false;
        let disk = self
            .disk
            .get_or_try_init(|| Disk::start().map(Arc::new).inspect(|_| started = true))?;
        if started && let Err(error) = disk.check_ring() {
            self.log.write(Level::Warning, &format!("using threads for file I/O: {error}"));
        }
        Ok(disk)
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

    /// The staging allocated so far, on the host and on the GPU.
    pub fn staging_bytes(&self) -> (u64, u64) {
        let network = self.nixl.as_ref().and_then(Nixl::started_network);
        let (host, device) = network.map_or((0, 0), |network| network.staging_bytes());
        (
            host + self.staging.allocated_bytes(),
            device + self.gpu.get().map_or(0, |gpu| gpu.staging_bytes()),
        )
    }

    /// Starts work that only host threads do, in its order. On an error nothing is running.
    pub(super) fn start_on_host(
        &self,
        order: Order,
        request: &Request,
        broken: Broken,
        start: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let Some(stream) = order.stream() else {
            start(Ok(()));
            return Ok(());
        };
        let (timeline, hold) = (self.timeline()?, matches!(order, Order::Within(_)));
        timeline.run_in_order(
            timeline.queue(stream)?,
            HostWork { request, broken, start, hold },
            |_, _| Ok(()),
        )
    }

    /// As `Request::on_end`, but a GPU request's end is noticed promptly with nobody waiting.
    pub fn on_end_promptly(
        &self,
        request: &Arc<Request>,
        hook: impl FnOnce(&Result<()>) + Send + 'static,
    ) -> Result<()> {
        if request.event().is_some() {
            self.timeline()?.watch_closely(request.clone());
        }
        request.on_end(hook);
        Ok(())
    }

    /// Calls `callback` on a thread of its own once the request has ended.
    pub fn call_back(
        &self,
        request: &Arc<Request>,
        callback: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let herald = self.herald()?.clone();
        self.on_end_promptly(request, move |result| {
            let result = result.clone();
            herald.call(Priority::Normal, || callback(result));
        })
    }

    /// The log's callback runs on the callbacks' thread, since whoever ends a request must not wait.
    pub fn log_failure(self: &Arc<Self>, request: &Request) {
        let resources = self.clone();
        request.on_end(move |result| {
            if let Some(error) = result.as_ref().err().filter(|error| **error != Error::Cancelled)
                && let Ok(herald) = resources.herald()
            {
                let (log, message) = (resources.log.clone(), format!("a request failed: {error}"));
                herald.call(Priority::Normal, move || log.write(Level::Error, &message));
            }
        });
    }

    /// Lets go of what ended requests still hold, so that a release that follows frees at once.
    pub fn collect(&self) {
        if let Some(timeline) = self.timeline.get() {
            timeline.collect();
        }
    }
}
