//! What a context holds, and how it makes memories and pools.

use super::settings;
use crate::error::{Result, bail};
use crate::layout::Layout;
use crate::memory::{
    self, LatePushesByOwner, Memory, MemoryIndex, OpenMode, PeerFiles, Pool, PoolRegistry,
    Registrar, Storage,
};
use crate::peer::{LocalSettings, NixlSettings};
use crate::plan::{Policy, Preferences};
use crate::store::Tier;
use crate::stream::Order;
use crate::sys::cuda::Device;
use crate::sys::stdio;
use crate::transfer::{Engine, Options, Settings};
use parking_lot::Mutex;
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub struct Context {
    /// Work in flight keeps the engine alive too, so releasing a context never waits for that work.
    pub engine: Arc<Engine>,
    pub preferences: Preferences,
    pub worker_id: u64,
    pub memories: MemoryIndex,
    /// Present if it has local peers.
    peer_files: Option<PeerFiles>,
    pub(super) pools: PoolRegistry,
    /// Those of its stores, which are pinned once it has device memory.
    pub(super) tiers: Mutex<Vec<Weak<Tier>>>,
    /// Peers' pools in pinned or device memory, which are mapped for the GPU once the context uses that itself.
    pub(super) awaiting_gpu: Mutex<Vec<Weak<Pool>>>,
    pub(super) late_pushes: LatePushesByOwner,
}

impl Context {
    /// A setting of 0 takes its default.
    pub fn new(
        asked: Settings,
        nixl: Option<NixlSettings>,
        local_peers: Option<LocalSettings>,
        preferences: Preferences,
        worker_id: u64,
    ) -> Result<Self> {
        let settings = settings::resolve(asked)?;
        let peer_files = local_peers.is_some().then(PeerFiles::default);
        stdio::occupy();
        let engine = Arc::new(Engine::new(settings, nixl, local_peers, preferences)?);
        Ok(Self {
            engine,
            preferences,
            worker_id,
            memories: MemoryIndex::default(),
            peer_files,
            pools: PoolRegistry::default(),
            tiers: Mutex::default(),
            awaiting_gpu: Mutex::default(),
            late_pushes: LatePushesByOwner::default(),
        })
    }

    /// The options of a fill or checksum, for which the caller chooses only the stream order.
    pub fn options(&self, order: Order) -> Options {
        Options { order, preferences: self.preferences, ..Options::default() }
    }

    /// Starts the parts of CUDA that transfers of this storage need, so that no submit has to.
    pub fn device_for(&self, storage: Storage) -> Result<Arc<Device>> {
        if storage == Storage::Device {
            self.engine.gpu()?;
            let tiers: Vec<_> = self.tiers.lock().iter().filter_map(Weak::upgrade).collect();
            tiers.iter().for_each(|tier| tier.prepare_for_gpu());
        }
        let device = self.engine.scheduler()?.device.clone();
        self.map_awaiting_pools();
        Ok(device)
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
        if address == 0 {
            bail!(InvalidArgument, "address is NULL");
        }
        // SAFETY: the caller's contract is this call's.
        let mut memory =
            unsafe { registrar.register(storage, address, size, || self.device_for(storage)) }?;
        if let (Some(files), true) = (&self.peer_files, storage.is_host()) {
            files.adopt(&mut memory);
        }
        let memory = Arc::new(memory);
        self.memories.add(&memory);
        Ok(memory)
    }

    pub fn allocate(
        &self,
        storage: Storage,
        sizes: &[u64],
        alignment: u64,
    ) -> Result<Vec<Arc<Memory>>> {
        let memories =
            memory::allocate(storage, sizes, alignment, self.peer_files.as_ref(), || {
                self.device_for(storage)
            })?;
        memories.iter().for_each(|memory| self.memories.add(memory));
        Ok(memories)
    }

    pub fn register_file(&self, fd: i32, offset: u64, size: u64) -> Result<Arc<Memory>> {
        let memory = Memory::register_file(fd, offset, size)?;
        self.start_file_io()?;
        Ok(Arc::new(memory))
    }

    /// Starts what transfers with files need, so that no submit has to.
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

    /// Makes a pool of memories that belong to this context.
    pub fn bind(&self, layout: Arc<Layout>, memories: Vec<Arc<Memory>>) -> Result<Arc<Pool>> {
        Pool::new(&self.pools, layout, memories).map(Arc::new)
    }

    pub fn allocate_pool(&self, layout: Arc<Layout>, storage: Storage) -> Result<Arc<Pool>> {
        let memories = self.allocate(storage, layout.allocations(), layout.alignment.into())?;
        self.bind(layout, memories)
    }

    /// Refuses new work on these memories, and waits for the work in flight.
    pub fn unregister(&self, memories: &[Arc<Memory>], timeout: Duration) -> Result<()> {
        self.engine.collect();
        Memory::unregister(memories, timeout)
    }

    pub fn unregister_pool(&self, pool: &Pool, timeout: Duration) -> Result<()> {
        if pool.remote().is_some() {
            bail!(Unsupported, "pool is remote, and can be unregistered only by its owner");
        }
        self.unregister(pool.memories(), timeout)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.engine.collect();
        self.engine.log.set_sink(None);
    }
}
