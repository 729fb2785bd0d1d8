//! A context's dealings with peers: its settings, and the network, which starts on first need.

use super::inbox::Inbox;
use super::local::{LocalTransport, LocalWithGpu};
use super::network::Network;
use super::nixl::{NixlTransport, OwnAgent};
use super::transport::Transport;
use crate::error::{Error, Result};
use crate::plan::{Policy, Preferences};
use crate::staging::PeerSlots;
use crate::sync::Workers;
use crate::sys::cuda::Device;
use crate::sys::nixl::{self, Agent, Backend, Library};
use crate::sys::starter::Starter;
use once_cell::sync::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// How peers are reached. Devices are separated by commas.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TransportChoice {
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
    pub transport: TransportChoice,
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
                TransportChoice::Local => asked,
                TransportChoice::Automatic { devices } => asked || nixl::has_rdma(devices),
                TransportChoice::LocalHostOnly | TransportChoice::Tcp { .. } => false,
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
            let device = if self.gpu_direct { device() } else { None };
            let public = self.start_agent(device.as_ref())?;
            let inbox = self.inbox.clone();
            let start = || Network::start(public, device, workers.clone(), slots.clone(), inbox);
            self.starter.run(start).map(Arc::new)
        })
    }

    /// `device` is the GPU whose memory it may touch.
    pub fn start_agent(&self, device: Option<&Arc<Device>>) -> Result<OwnAgent> {
        self.starter.run(|| {
            let _current = device.map(|device| device.enter()).transpose()?;
            let has_gpu = device.is_some();
            OwnAgent::new(self.start_transport(has_gpu)?, has_gpu)
        })
    }

    fn start_transport(&self, has_gpu: bool) -> Result<Box<dyn Transport>> {
        match &self.settings.transport {
            TransportChoice::Local | TransportChoice::LocalHostOnly if has_gpu => {
                let agent = Agent::start(self.library, Backend::BetweenGpus)?;
                Ok(Box::new(LocalWithGpu::start(NixlTransport::new(agent))?))
            }
            TransportChoice::Local | TransportChoice::LocalHostOnly => {
                Ok(Box::new(LocalTransport::start(nixl::unique_name()?)?))
            }
            TransportChoice::Automatic { devices } if has_gpu => self.start_ucx("all", devices),
            TransportChoice::Automatic { devices } => self.start_ucx("^cuda", devices),
            TransportChoice::Tcp { devices } => self.start_ucx("tcp", devices),
        }
    }

    /// `transports` is a value of `UCX_TLS`.
    fn start_ucx(&self, transports: &str, devices: &str) -> Result<Box<dyn Transport>> {
        match Agent::start(self.library, Backend::Network { transports, devices }) {
            Ok(agent) => Ok(Box::new(NixlTransport::new(agent))),
            Err(error) => Err(Error::Nixl(format!("{error}; nixl.devices is {devices:?}"))),
        }
    }
}
