//! A context's NIXL agents for work within the process. Each starts on first need.
//!
//! They are kept apart from each other, and from those for peers, because streams wait for some, which
//! must never call CUDA, and because only those for peers may open a socket.

use super::copier::Copier;
use crate::error::Result;
use crate::log::{Level, Log};
use crate::memory::Pool;
use crate::plan::NixlBackend;
use crate::sys::cuda::Device;
use crate::sys::nixl::{Backend, Library};
use crate::sys::starter::Starter;
use once_cell::sync::OnceCell;
use std::sync::Arc;

/// Is `None` for good if its backend would not start. Its routes are then native.
pub type OptionalAgent<T> = OnceCell<Option<Arc<T>>>;

pub struct Nixl {
    pub library: Library,
    log: Arc<Log>,
    starter: Arc<Starter>,
    host_copier: OptionalAgent<Copier>,
    gpu_copier: OptionalAgent<Copier>,
    gds_copier: OptionalAgent<Copier>,
}

impl Nixl {
    pub fn new(library: Library, log: Arc<Log>, starter: Arc<Starter>) -> Self {
        Self {
            library,
            log,
            starter,
            host_copier: OnceCell::new(),
            gpu_copier: OnceCell::new(),
            gds_copier: OnceCell::new(),
        }
    }

    /// Starts an agent once. If that fails, a warning is logged, but not while others wait for the answer.
    pub fn try_agent<'a, T: Send>(
        &self,
        agent: &'a OptionalAgent<T>,
        start: impl FnOnce() -> Result<T> + Send,
    ) -> Option<&'a Arc<T>> {
        let mut failure = None;
        let started = agent.get_or_init(|| match self.starter.run(start) {
            Ok(started) => Some(Arc::new(started)),
            Err(error) => {
                failure = Some(error);
                None
            }
        });
        if let Some(error) = failure {
            self.log.write(Level::Warning, &format!("using a native route: {error}"));
        }
        started.as_ref()
    }

    /// What copies between these pools with that backend, if it can. `device` is given if either is on the GPU.
    pub fn copier(
        &self,
        backend: NixlBackend,
        device: Option<&Arc<Device>>,
        pools: [&Pool; 2],
    ) -> Option<&Arc<Copier>> {
        let start = |backend| move || Copier::start(self.library, backend, device);
        match backend {
            NixlBackend::Ucx => {
                let cuda = device.is_some();
                let agent = if cuda { &self.gpu_copier } else { &self.host_copier };
                self.try_agent(agent, start(Backend::Loopback { cuda }))
            }
            NixlBackend::Gds => {
                let copier = self.try_agent(&self.gds_copier, start(Backend::Gds))?;
                pools.into_iter().any(|pool| self.gds_takes(copier, pool)).then_some(copier)
            }
        }
    }

    /// Each file is tried once.
    fn gds_takes(&self, copier: &Copier, pool: &Pool) -> bool {
        let Some(section) = pool.file().filter(|section| section.direct.is_some()) else {
            return false;
        };
        let mut failure = None;
        let is_taken = *section.file.takes_gds.get_or_init(|| {
            failure = copier.try_file(pool).err();
            failure.is_none()
        });
        if let Some(error) = failure {
            let warning = format!("using host staging for {}: {error}", section.file.name);
            self.log.write(Level::Warning, &warning);
        }
        is_taken
    }
}
