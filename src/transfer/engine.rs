//! Owns the parts that operations run on. Each starts on first need, so a context that only copies
//! pageable memory never touches CUDA. Whatever may start a thread goes through `starter`.

use crate::disk::{Disk, Posix};
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::log::{Level, Log};
use crate::nixl::{Nixl, OptionalAgent};
use crate::object;
use crate::peer::{LocalSettings, Network, NixlSettings, Peers};
use crate::plan::Preferences;
use crate::request::{Admission, Admissions, Callbacks, Counters, Request, Traffic};
use crate::staging::Staging;
use crate::stream::{HostTurn, Scheduler, Turn};
use crate::sync::Workers;
use crate::sys::cuda::{DeferredFree, Device};
use crate::sys::fork::ForkGuard;
use crate::sys::nixl::Library;
use crate::sys::starter::Starter;
use once_cell::sync::OnceCell;
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub device: u32,
    pub host_threads: u32,
    pub staging_lanes: u32,
    /// The size of each slot of staging.
    pub staging_slot_bytes: u64,
}

pub struct Engine {
    pub settings: Settings,
    pub log: Arc<Log>,
    pub counters: Counters,
    pub staging: Staging,
    pub object_threads: object::Threads,
    pub nixl: Option<Nixl>,
    peers: Option<Peers>,
    workers: OnceCell<Arc<Workers>>,
    callbacks: Callbacks,
    disk: OnceCell<Arc<Disk>>,
    posix: OptionalAgent<Posix>,
    scheduler: OnceCell<Arc<Scheduler>>,
    gpu: OnceCell<Arc<Gpu>>,
    admissions: Admissions,
    starter: Arc<Starter>,
    /// Last, so that it outlives the threads.
    _fork_guard: ForkGuard,
}

/// Counts a request as in flight. It keeps the engine too, so that no release waits for the request.
pub struct Admitted {
    _admission: Admission,
    _engine: Arc<Engine>,
}

impl Engine {
    pub fn new(
        settings: Settings,
        nixl_settings: Option<NixlSettings>,
        local_peers: Option<LocalSettings>,
        preferences: Preferences,
    ) -> Result<Self> {
        let fork_guard = ForkGuard::default();
        let log = Arc::<Log>::default();
        let starter = Arc::new(Starter::new()?);
        let mut nixl = None;
        if let Some(nixl_settings) = &nixl_settings {
            let library = Library::load(nixl_settings.library.as_deref())?;
            nixl = Some(Nixl::new(library, log.clone(), starter.clone()));
        }
        let with_library = nixl_settings.zip(nixl.as_ref().map(|nixl| nixl.library));
        let peers = Peers::new(with_library, local_peers, preferences, starter.clone())?;
        Ok(Self {
            settings,
            counters: Counters::default(),
            staging: Staging::new(
                settings.staging_lanes as usize,
                settings.staging_slot_bytes,
                log.clone(),
            ),
            object_threads: object::Threads::new(
                settings.host_threads as usize,
                starter.clone(),
                log.clone(),
            ),
            log,
            nixl,
            peers,
            workers: OnceCell::new(),
            callbacks: Callbacks::new(starter.clone()),
            disk: OnceCell::new(),
            posix: OnceCell::new(),
            scheduler: OnceCell::new(),
            gpu: OnceCell::new(),
            admissions: Admissions::default(),
            starter,
            _fork_guard: fork_guard,
        })
    }

    fn start_once<'a, T: Send>(
        &self,
        cell: &'a OnceCell<Arc<T>>,
        start: impl FnOnce() -> Result<T> + Send,
    ) -> Result<&'a Arc<T>> {
        cell.get_or_try_init(|| self.starter.run(start).map(Arc::new))
    }

    pub fn workers(&self) -> Result<&Arc<Workers>> {
        let count = self.settings.host_threads as usize;
        self.start_once(&self.workers, || Workers::start("kvlift-worker", count))
    }

    pub fn disk(&self) -> Result<&Arc<Disk>> {
        let mut started = false;
        let disk = self.start_once(&self.disk, || Disk::start().inspect(|_| started = true))?;
        if started && let Err(error) = disk.check_ring() {
            self.log.write(Level::Warning, &format!("using threads for file I/O: {error}"));
        }
        Ok(disk)
    }

    pub fn scheduler(&self) -> Result<&Arc<Scheduler>> {
        self.start_once(&self.scheduler, || {
            Scheduler::new(Device::open(
                self.settings.device,
                DeferredFree::new(self.starter.clone()),
            )?)
        })
    }

    pub fn gpu(&self) -> Result<&Arc<Gpu>> {
        self.start_once(&self.gpu, || {
            Gpu::new(self.scheduler()?.clone(), self.staging.device.clone())
        })
    }

    /// Whether the context has used pinned or device memory, or a stream.
    pub fn has_started_cuda(&self) -> bool {
        self.scheduler.get().is_some()
    }

    /// The GPU, if the context has used device memory.
    pub fn started_gpu(&self) -> Option<&Arc<Gpu>> {
        self.gpu.get()
    }

    /// NIXL's file I/O, if it works.
    pub fn posix(&self) -> Option<&Arc<Posix>> {
        let nixl = self.nixl.as_ref()?;
        let has_ring = self.disk().ok()?.check_ring().is_ok();
        nixl.try_agent(&self.posix, || Posix::start(nixl.library, has_ring))
    }

    pub fn peers(&self) -> Result<&Peers> {
        let absent = || {
            Error::NixlUnavailable(
                "the context was made without options.nixl or options.local_peers. Peers on this machine need only the second, and no NIXL".into(),
            )
        };
        self.peers.as_ref().ok_or_else(absent)
    }

    pub fn network(&self, endpoint: usize) -> Result<&Arc<Network>> {
        let device = || Some(self.scheduler().ok()?.device.clone());
        self.peers()?.network(endpoint, self.workers()?, &self.staging.peers, device)
    }

    pub fn host_turn<'a>(&'a self, turn: Turn<'a>) -> Result<HostTurn<'a>> {
        let scheduler = turn.order.stream().map(|_| self.scheduler()).transpose()?;
        Ok(HostTurn { turn, scheduler: scheduler.map(Arc::as_ref) })
    }

    pub fn admit(self: &Arc<Self>) -> Result<Admitted> {
        Ok(Admitted { _admission: self.admissions.admit()?, _engine: self.clone() })
    }

    /// Has a request's end noticed promptly, also if it is on the GPU and nobody waits for it.
    pub fn watch_closely(&self, request: &Arc<Request>) -> Result<()> {
        if request.needs_polling() {
            self.scheduler()?.watch_closely(request.clone());
        }
        Ok(())
    }

    /// Calls `callback` on the callbacks' thread once the request has ended.
    pub fn call_back(
        &self,
        request: &Arc<Request>,
        callback: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let reservation = self.callbacks.reserve()?;
        self.watch_closely(request)?;
        request.on_end(move |outcome| {
            let result = outcome.result.clone();
            reservation.call(|| callback(result));
        });
        Ok(())
    }

    pub fn log_failure(self: &Arc<Self>, request: &Request) {
        let engine = self.clone();
        request.on_end(move |outcome| engine.callbacks.log_failure(&engine.log, &outcome.result));
    }

    /// Counts a transfer, and logs its failure.
    pub fn follow_transfer(self: &Arc<Self>, request: &Request, traffic: Traffic) {
        let engine = self.clone();
        engine.counters.begin(&traffic);
        request.on_end(move |outcome| {
            engine.callbacks.log_failure(&engine.log, &outcome.result);
            engine.counters.end(&traffic, &outcome.result);
        });
    }

    /// Lets go of what ended requests still hold, so that a release that follows frees at once.
    pub fn collect(&self) {
        if let Some(scheduler) = self.scheduler.get() {
            scheduler.collect();
        }
    }
}
