//! A context's dealings with peers: its settings, and the network, which starts on first need.

use super::agent::Agent;
use super::inbox::Inbox;
use super::network::Network;
use super::ports::Port;
use crate::error::{Error, Result};
use crate::plan::{Policy, Preferences};
use crate::staging::PeerSlots;
use crate::sync::Workers;
use crate::sys::cuda::Device;
use crate::sys::nixl::{self, Backend, Library};
use crate::sys::starter::Starter;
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

pub struct Peers {
    pub settings: NixlSettings,
    pub inbox: Arc<Inbox>,
    /// Peers may reach device memory in place.
    gpu_direct: bool,
    library: Library,
    starter: Arc<Starter>,
    network: OnceCell<Arc<Network>>,
}

impl Peers {
    pub fn new(
        settings: NixlSettings,
        preferences: Preferences,
        library: Library,
        starter: Arc<Starter>,
    ) -> Result<Self> {
        let inbox = Arc::new(Inbox::new()?);
        // Without RDMA, UCX copies device memory itself, ten times slower than staging does.
        let asked = preferences.policy == Policy::PreferNixl;
        let gpu_direct = preferences.allow_gpu_rdma
            && match &settings.transport {
                Transport::Local => asked,
                Transport::Automatic { devices } => asked || nixl::has_rdma(devices),
                Transport::LocalHostOnly | Transport::Tcp { .. } => false,
            };
        Ok(Self { settings, inbox, gpu_direct, library, starter, network: OnceCell::new() })
    }

    /// `device` is called only if UCX may need CUDA.
    pub fn network(
        &self,
        workers: &Arc<Workers>,
        slots: &Arc<PeerSlots>,
        device: impl FnOnce() -> Option<Arc<Device>>,
    ) -> Result<&Arc<Network>> {
        self.network.get_or_try_init(|| {
            let device = self.gpu_direct.then(device).flatten();
            let public = self.start_port(device.as_ref())?;
            self.starter
                .run(|| {
                    Network::start(
                        public,
                        device,
                        workers.clone(),
                        slots.clone(),
                        self.inbox.clone(),
                    )
                })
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
            let started =
                nixl::Agent::start(self.library, Backend::Network { transports, devices });
            let explain = |error| Error::Nixl(format!("{error}; nixl.devices is {devices:?}"));
            started.map(Agent::on_network).map_err(explain)
        };
        Port::new(match &self.settings.transport {
            Transport::Local | Transport::LocalHostOnly => {
                let for_gpu =
                    device.map(|_| nixl::Agent::start(self.library, Backend::BetweenGpus));
                Agent::local(for_gpu.transpose()?)
            }
            Transport::Automatic { devices } if device.is_some() => on_network("all", devices),
            Transport::Automatic { devices } => on_network("^cuda", devices),
            Transport::Tcp { devices } => on_network("tcp", devices),
        }?)
    }
}
