//! A NIXL agent with one backend. It has no thread: work advances only while someone polls.

use super::calls::{enter, stop_calls_at_exit};
use super::library::Library;
use super::settings::Settings;
use super::types::{Backend, Run, Space, unique_name};
use super::{devices, plugins, ucx};
use crate::error::{Error, Result, bail};
use crate::sys::file::Direction;
use crate::sys::preflight;
use nixl_sys::{
    AgentConfig, MemType, MemoryRegion, NixlDescriptor, NixlError, NotificationMap, RegDescList,
    RegistrationHandle, ThreadSync, XferDescList, XferOp, XferRequest,
};
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::ops::{Deref, Range};

/// Address space for a backend's libraries, stacks and buffers.
const STARTING_BYTES: usize = 256 << 20;
/// UCX aborts if it finds none for its thread, and NIXL for good loses plug-ins that it cannot list.
const STARTING_DESCRIPTORS: usize = 32;
/// A socket, and the files that UCX reads on the way.
const CONNECTING_DESCRIPTORS: usize = 4;

/// Something of NIXL's, which is left alone once the process is exiting.
struct Owned<T>(ManuallyDrop<T>);

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if let Ok(_call) = enter() {
            // SAFETY: the value is not used again.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

fn own<T>(value: T) -> Owned<T> {
    Owned(ManuallyDrop::new(value))
}

pub struct Agent {
    agent: Owned<nixl_sys::Agent>,
    name: String,
    listeners: Vec<SocketAddr>,
}

/// This and `PendingIo` each keep their agent, so they may be dropped in any order with it.
pub struct Registration {
    _handle: Owned<RegistrationHandle>,
}

/// A posted request. Dropping it does not stop it.
pub struct PendingIo {
    request: Owned<XferRequest>,
    agent: Owned<nixl_sys::Agent>,
}

fn call<T>(doing: &str, body: impl FnOnce() -> Result<T, NixlError>) -> Result<T> {
    let _call = enter()?;
    body().map_err(|error| Error::Nixl(format!("NIXL could not {doing}: {error}")))
}

impl Space {
    fn mem_type(self) -> MemType {
        match self {
            Self::Host(_) => MemType::Dram,
            Self::Device(_) => MemType::Vram,
            Self::File(_) => MemType::File,
        }
    }

    fn device_id(self) -> u64 {
        match self {
            Self::Host(number) | Self::Device(number) => number,
            Self::File(fd) => fd as u64,
        }
    }
}

/// A range to register, in the form that nixl-sys takes.
#[derive(Debug)]
struct Descriptor {
    space: Space,
    range: Range<u64>,
}

impl MemoryRegion for Descriptor {
    unsafe fn as_ptr(&self) -> *const u8 {
        self.range.start as *const u8
    }

    fn size(&self) -> usize {
        (self.range.end - self.range.start) as usize
    }
}

impl NixlDescriptor for Descriptor {
    fn mem_type(&self) -> MemType {
        self.space.mem_type()
    }

    fn device_id(&self) -> u64 {
        self.space.device_id()
    }
}

impl Agent {
    pub fn start(_: Library, backend: Backend) -> Result<Self> {
        preflight::check_threads(3, "NIXL")?;
        preflight::check_memory(STARTING_BYTES, || "starting NIXL".into())?;
        preflight::check_descriptors(STARTING_DESCRIPTORS, "starting NIXL")?;
        let name = unique_name()?;
        let settings = Settings::of(backend)?;
        let (agent, listeners) = ucx::listeners_made_by(|| Self::create(&name, &settings));
        stop_calls_at_exit();
        let agent = agent?;
        devices::check_listeners(&listeners, &settings.devices)?;
        Ok(Self { agent, name, listeners })
    }

    fn create(name: &str, settings: &Settings) -> Result<Owned<nixl_sys::Agent>> {
        let Settings { plugin, parameters: wanted, .. } = settings;
        let doing = format!("start its {plugin} backend");
        let config = AgentConfig {
            enable_prog_thread: false,
            thread_sync: ThreadSync::Strict,
            ..Default::default()
        };
        let agent = plugins::load(plugin, || {
            call(&doing, || {
                let agent = own(nixl_sys::Agent::new_configured(name, &config)?);
                agent.get_plugin_params(plugin)?;
                Ok(agent)
            })
        })?;
        call(&doing, || {
            let (_, mut parameters) = agent.get_plugin_params(plugin)?;
            for (key, value) in wanted {
                parameters.set(key, value)?;
            }
            agent.create_backend(plugin, &parameters).map(drop)
        })?;
        Ok(agent)
    }

    /// Where it takes TCP connections.
    pub fn listeners(&self) -> &[SocketAddr] {
        &self.listeners
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn register(&self, space: Space, range: Range<u64>) -> Result<Registration> {
        let register = || self.agent.register_memory(&Descriptor { space, range }, None);
        let handle = call("register memory", register)?;
        Ok(Registration { _handle: own(handle) })
    }

    /// What another agent must `learn` to reach a registered range, or with `None` this agent.
    pub fn describe(&self, region: Option<(Space, Range<u64>)>) -> Result<Vec<u8>> {
        call("describe itself", || {
            let list = match region {
                None => RegDescList::new(MemType::Dram)?,
                Some((space, range)) => {
                    let mut list = RegDescList::new(space.mem_type())?;
                    let size = (range.end - range.start) as usize;
                    list.add_desc(range.start as usize, size, space.device_id());
                    list
                }
            };
            self.agent.get_local_partial_md(&list, None)
        })
    }

    /// `learn`, for the description of the agent itself.
    pub fn connect(&self, other: &str, description: &[u8]) -> Result<()> {
        preflight::check_descriptors(CONNECTING_DESCRIPTORS, "connecting")?;
        self.learn(other, description)
    }

    /// NIXL does not check the description, and a damaged one crashes it.
    pub fn learn(&self, other: &str, description: &[u8]) -> Result<()> {
        let named = call("connect", || self.agent.load_remote_md(description))?;
        if named != other {
            bail!(Nixl, "agent {other} sent the description of {named}");
        }
        Ok(())
    }

    /// Closes our connection. It does not take away the other agent's access to our memory.
    pub fn forget(&self, other: &str) {
        let _ = call("disconnect", || self.agent.invalidate_remote_md(other));
    }

    /// Reads from, or writes to, the runs' other ends in the named agent, which may be this one. It
    /// can take as long as the copy does.
    ///
    /// # Safety
    /// There is a run. Their memory stays valid until the `PendingIo` has ended or failed, and nothing
    /// else uses what is written.
    pub unsafe fn post(
        &self,
        direction: Direction,
        runs: &[Run],
        other: &str,
    ) -> Result<PendingIo> {
        let list = |end: fn(&Run) -> (Space, u64)| {
            let (first_space, _) = end(&runs[0]);
            let mut list = XferDescList::new(first_space.mem_type())?;
            for run in runs {
                let (space, address) = end(run);
                list.add_desc(address as usize, run.size as usize, space.device_id());
            }
            Ok::<_, NixlError>(list)
        };
        let operation = if direction == Direction::Read { XferOp::Read } else { XferOp::Write };
        call("start a transfer", || {
            let local = list(|run| run.local)?;
            let others = list(|run| run.other)?;
            let request = self.agent.create_xfer_req(operation, &local, &others, other, None)?;
            self.agent.post_xfer_req(&request, None)?;
            Ok(PendingIo { request: own(request), agent: own(self.agent.clone()) })
        })
    }

    pub fn send(&self, other: &str, message: &[u8]) -> Result<()> {
        call("send a message", || self.agent.send_notification(other, message, None))
    }

    /// The messages that have arrived, with their senders. This also lets in other agents' writes.
    pub fn receive(&self) -> Result<Vec<(String, Vec<u8>)>> {
        call("receive messages", || {
            let mut map = NotificationMap::new()?;
            self.agent.get_notifications(&mut map, None)?;
            let mut messages = Vec::new();
            for sender in map.agents().flatten() {
                for bytes in map.get_notifications(sender)? {
                    messages.push((sender.to_owned(), bytes?));
                }
            }
            Ok(messages)
        })
    }
}

impl PendingIo {
    pub fn has_ended(&self) -> Result<bool> {
        let status = call("finish a transfer", || self.agent.get_xfer_status(&self.request))?;
        Ok(status.is_success())
    }
}
