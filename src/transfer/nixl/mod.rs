//! A context's NIXL agents. Each starts on first need.
//!
//! They are kept apart because streams wait for some, which must never call CUDA, and because only
//! those for peers may open a socket.

mod local;

pub use local::Copier;

use super::preferences::{Policy, Preferences};
use super::remote::{self, Network, Port};
use crate::error::{Error, Result};
use crate::log::{Level, Log};
use crate::memory::Pool;
use crate::peer::Inbox;
use crate::sys::cuda::Device;
use crate::sys::disk::{Disk, Posix};
use crate::sys::nixl::{self, Agent, Backend, Library};
use crate::sys::starter::Starter;
use crate::sys::workers::Workers;
use once_cell::sync::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How peers are reached. Devices are separated by commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Transport {
    /// The local transport, with NIXL for device memory if that may be touched in place.
    Local,
    /// The local transport alone.
    LocalHostOnly,
    /// Whichever UCX finds best.
    Automatic {
        devices: String,
    },
    Tcp {
        devices: String,
    },
}

#[derive(Clone, Debug)]
pub struct NixlSettings {
    pub library: Option<PathBuf>,
    pub transport: Transport,
    pub timeout: Duration,
}

pub struct Nixl {
    pub settings: NixlSettings,
    pub inbox: Arc<Inbox>,
    /// Peers may reach device memory in place.
    pub gpu_direct: bool,
    library: Library,
    log: Arc<Log>,
    starter: Arc<Starter>,
    network: OnceCell<Arc<Network>>,
    /// For these, `None` is a backend that would not start: its routes are native.
    posix: OnceCell<Option<Arc<Posix>>>,
    copiers: [OnceCell<Option<Arc<Copier>>>; 3],
}

impl Nixl {
    pub fn load(
        settings: NixlSettings,
        preferences: Preferences,
        log: Arc<Log>,
        starter: Arc<Starter>,
    ) -> Result<Self> {
        let (library, inbox) =
            (Library::load(settings.library.as_deref())?, Arc::new(Inbox::new()?));
        // Without RDMA, UCX copies device memory itself, ten times slower than staging does.
        let asked = preferences.policy == Policy::PreferNixl;
        let gpu_direct = preferences.allow_gpu_rdma
            && match &settings.transport {
                Transport::Local => asked,
                Transport::Automatic { devices } => asked || nixl::has_rdma(devices),
                Transport::LocalHostOnly | Transport::Tcp { .. } => false,
            };
        let (network, posix, copiers) = Default::default();
        Ok(Self { settings, inbox, gpu_direct, library, log, starter, network, posix, copiers })
    }

    /// `device` is called only if UCX may need CUDA.
    pub fn network(
        &self,
        workers: &Arc<Workers>,
        device: impl FnOnce() -> Option<Arc<Device>>,
    ) -> Result<&Arc<Network>> {
        self.network.get_or_try_init(|| {
            let device = self.gpu_direct.then(device).flatten();
            let public = self.start_port(device.as_ref())?;
            self.starter
                .run(|| Network::start(public, device, workers.clone(), self.inbox.clone()))
                .map(Arc::new)
        })
    }

    /// `device` is the GPU whose memory it may touch.
    pub fn start_port(&self, device: Option<&Arc<Device>>) -> Result<Port> {
        self.starter.run(|| self.open_port(device))
    }

    fn open_port(&self, device: Option<&Arc<Device>>) -> Result<Port> {
        let _current = device.map(|device| device.enter()).transpose()?;
        let on_network = |transports, devices: &str| {
            let started = Agent::start(self.library, Backend::Network { transports, devices });
            let explain = |error| Error::Nixl(format!("{error}; nixl.devices is {devices:?}"));
            started.map(remote::Agent::on_network).map_err(explain)
        };
        Port::new(match &self.settings.transport {
            Transport::Local | Transport::LocalHostOnly => {
                let for_gpu = device.map(|_| Agent::start(self.library, Backend::BetweenGpus));
                remote::Agent::local(for_gpu.transpose()?)
            }
            Transport::Automatic { devices } if device.is_some() => on_network("all", devices),
            Transport::Automatic { devices } => on_network("^cuda", devices),
            Transport::Tcp { devices } => on_network("tcp", devices),
        }?)
    }

    pub fn started_network(&self) -> Option<&Arc<Network>> {
        self.network.get()
    }

    /// The warning is written once, and not while others wait for the answer.
    fn probe<'a, T: Send>(
        &self,
        cell: &'a OnceCell<Option<Arc<T>>>,
        start: impl FnOnce() -> Result<T> + Send,
    ) -> Option<&'a Arc<T>> {
        let mut failure = None;
        let started = cell.get_or_init(|| {
            self.starter.run(start).map_err(|error| failure = Some(error)).ok().map(Arc::new)
        });
        failure.inspect(|error| {
            self.log.write(Level::Warning, &format!("using a native route: {error}"))
        });
        started.as_ref()
    }

    pub fn posix(&self, disk: &Disk) -> Option<&Arc<Posix>> {
        self.probe(&self.posix, || Posix::start(self.library, disk.check_ring().is_ok()))
    }

    /// With a device, for copies that have it at either end.
    pub fn copier(&self, device: Option<&Arc<Device>>) -> Option<&Arc<Copier>> {
        let cuda = device.is_some();
        self.probe(&self.copiers[usize::from(cuda)], || {
            Copier::start(self.library, Backend::Loopback { cuda }, device)
        })
    }

    /// If GPUDirect Storage takes this pool's file.
    pub fn gds(&self, device: &Arc<Device>, pool: &Pool) -> Option<&Arc<Copier>> {
        let copier = self
            .probe(&self.copiers[2], || Copier::start(self.library, Backend::Gds, Some(device)))?;
        let (mut failure, file) = (None, pool.file.as_ref().filter(|file| file.direct.is_some())?);
        let taken = *file
            .file
            .takes_gds
            .get_or_init(|| copier.try_file(pool).map_err(|error| failure = Some(error)).is_ok());
        failure.inspect(|error| {
            self.log.write(
                Level::Warning,
                &format!("using host staging for {}: {error}", file.file.name),
            );
        });
        taken.then_some(copier)
    }
}
