//! A context: one GPU's worth of workers, staging and preferences, and the pools that use them.

mod peers;

pub use peers::Peer;

use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::memory;
use crate::memory::{Memory, OpenMode, Pool, PoolRegistry, Registrar, Storage};
use crate::peer::NixlSettings;
use crate::plan::{Policy, Preferences};
use crate::stream::Order;
use crate::sys::cuda::Device;
use crate::sys::stdio;
use crate::transfer::{Engine, Options, Settings};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;
use std::thread;

/// More threads than this add little to a copy, and are taken from the server.
const DEFAULT_HOST_THREADS: u32 = 8;
const DEFAULT_STAGING_LANES: u32 = 8;
const DEFAULT_STAGING_BYTES: u64 = 16 << 20;
const STAGING_GRAIN: u64 = 4096;

pub struct Context {
    /// Work in flight keeps these too, so releasing a context never waits for that work.
    pub engine: Arc<Engine>,
    pub preferences: Preferences,
    pub worker_id: u64,
    pools: PoolRegistry,
}

impl Context {
    /// A setting of 0 takes its default.
    pub fn new(
        asked: Settings,
        nixl: Option<NixlSettings>,
        preferences: Preferences,
        worker_id: u64,
    ) -> Result<Self> {
        let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        let settings = Settings {
            device: asked.device,
            host_threads: setting(
                "host_threads",
                asked.host_threads,
                cores.min(DEFAULT_HOST_THREADS),
                1..=256,
            )?,
            staging_lanes: setting(
                "staging_lanes",
                asked.staging_lanes,
                DEFAULT_STAGING_LANES,
                1..=64,
            )?,
            staging_slot_bytes: setting(
                "staging_slot_bytes",
                asked.staging_slot_bytes,
                DEFAULT_STAGING_BYTES,
                STAGING_GRAIN..=1 << 30,
            )?,
        };
        let bytes = settings.staging_slot_bytes;
        if !bytes.is_multiple_of(STAGING_GRAIN) {
            bail!(
                InvalidArgument,
                "options.staging_slot_bytes is {bytes}, but must be a multiple of {STAGING_GRAIN}"
            );
        }
        stdio::occupy();
        Ok(Self {
            engine: Arc::new(Engine::new(settings, nixl, preferences)?),
            preferences,
            worker_id,
            pools: PoolRegistry::default(),
        })
    }

    /// For an operation that says only how it is ordered.
    pub fn options(&self, order: Order) -> Options {
        Options {
            order,
            priority: Default::default(),
            preferences: self.preferences,
            timeout: None,
            peer_in_place: false,
        }
    }

    /// Starts what transfers of this storage need of CUDA, so that no submit has to.
    pub fn device_for(&self, storage: Storage) -> Result<Arc<Device>> {
        if storage == Storage::Device {
            self.engine.gpu()?;
        }
        Ok(self.engine.scheduler()?.device.clone())
    }

    /// # Safety
    /// As `Registrar::register`.
    pub unsafe fn register(
        &self,
        registrar: &mut Registrar,
        storage: Storage,
        address: u64,
        size: u64,
    ) -> Result<Arc<Memory>> {
        // SAFETY: the caller's contract is this call's.
        unsafe { registrar.register(storage, address, size, || self.device_for(storage)) }
            .map(Arc::new)
    }

    pub fn allocate(
        &self,
        storage: Storage,
        sizes: &[u64],
        alignment: u64,
    ) -> Result<Vec<Arc<Memory>>> {
        memory::allocate(storage, sizes, alignment, || self.device_for(storage))
    }

    pub fn register_file(&self, fd: i32, offset: u64, size: u64) -> Result<Arc<Memory>> {
        let memory = Memory::register_file(fd, offset, size)?;
        self.start_file_io().map(|()| Arc::new(memory))
    }

    /// So that no submit has to.
    fn start_file_io(&self) -> Result<()> {
        self.engine.disk()?;
        if self.preferences.policy == Policy::PreferNixl {
            self.engine.posix();
        }
        Ok(())
    }

    pub fn open_file_pool(
        &self,
        layout: Arc<Layout>,
        path: &Path,
        mode: OpenMode,
    ) -> Result<Arc<Pool>> {
        self.start_file_io()?;
        let memories = memory::open_file(path, &layout, mode)?;
        self.bind(layout, memories)
    }

    /// The memories are this context's.
    pub fn bind(&self, layout: Arc<Layout>, memories: Vec<Arc<Memory>>) -> Result<Arc<Pool>> {
        Pool::new(&self.pools, layout, memories).map(Arc::new)
    }

    pub fn allocate_pool(&self, layout: Arc<Layout>, storage: Storage) -> Result<Arc<Pool>> {
        let memories = self.allocate(storage, layout.allocations(), layout.alignment.into())?;
        self.bind(layout, memories)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.engine.collect();
        self.engine.log.set_sink(None);
    }
}

fn setting<T>(name: &str, asked: T, default: T, allowed: RangeInclusive<T>) -> Result<T>
where
    T: Copy + Default + PartialOrd + std::fmt::Display,
{
    if asked == T::default() {
        return Ok(default);
    }
    if !allowed.contains(&asked) {
        let (least, most) = allowed.into_inner();
        bail!(
            InvalidArgument,
            "options.{name} is {asked}, but must be {least} to {most}, or 0 for the default"
        );
    }
    Ok(asked)
}
