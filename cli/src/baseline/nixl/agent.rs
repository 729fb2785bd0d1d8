//! A NIXL agent that moves a list of copies.

use super::memory::{Device, Registered};
use crate::baseline::copies::Copies;
use crate::ends::{End, Ends};
use anyhow::{Context, Result, ensure};
use nixl_sys::{
    Agent, AgentConfig, MemType, MemoryRegion, NixlDescriptor, RegistrationHandle, ThreadSync,
    XferDescList, XferOp,
};
use std::time::{Duration, Instant};

/// NIXL itself waits for a stopped peer for ever.
const TIMEOUT: Duration = Duration::from_secs(60);

fn mem_type(device: Device) -> MemType {
    if device.is_some() { MemType::Vram } else { MemType::Dram }
}

impl MemoryRegion for Registered {
    unsafe fn as_ptr(&self) -> *const u8 {
        self.address as *const u8
    }

    fn size(&self) -> usize {
        self.size as usize
    }
}

impl NixlDescriptor for Registered {
    fn mem_type(&self) -> MemType {
        mem_type(self.device)
    }

    fn device_id(&self) -> u64 {
        self.device.unwrap_or(0).into()
    }
}

pub struct RawAgent {
    _registration: RegistrationHandle,
    agent: Agent,
}

impl RawAgent {
    /// Starts UCX on loopback, with one value of `UCX_TLS`. A target gets a progress thread; an
    /// initiator polls. A kvlift context must have loaded NIXL, or nixl-sys aborts.
    ///
    /// # Safety
    /// The range stays allocated until the agent is dropped.
    pub unsafe fn start(range: &Registered, transports: &str, is_target: bool) -> Result<Self> {
        let config = AgentConfig {
            enable_prog_thread: is_target,
            thread_sync: ThreadSync::Strict,
            // The thread then sleeps until there is work. It would spin, also in kvlift's turns.
            pthr_delay_us: 100_000,
            ..Default::default()
        };
        let agent = Agent::new_configured(&format!("raw-{}", std::process::id()), &config)?;
        let (_, mut parameters) = agent.get_plugin_params("UCX").context("it has no UCX")?;
        // With brackets, a key wins over UCX's variable of that name.
        parameters.set("engine_config", &format!("TL[S]={transports},NET_DEVICE[S]=lo"))?;
        agent.create_backend("UCX", &parameters).context("it could not start UCX")?;
        let registration =
            agent.register_memory(range, None).context("it could not register the memory")?;
        Ok(Self { _registration: registration, agent })
    }

    pub fn metadata(&self) -> Result<Vec<u8>> {
        Ok(self.agent.get_local_md()?)
    }

    /// Takes a target's metadata, and gives its name.
    pub fn connect(&self, metadata: &[u8]) -> Result<String> {
        self.agent.load_remote_md(metadata).context("it could not connect")
    }

    /// Makes one request with a descriptor for each copy: a WRITE if the target has the
    /// destinations, and else a READ. Each call of the result posts it and waits for it.
    ///
    /// # Safety
    /// Nothing else uses the destinations during such a call, or after one that failed.
    pub unsafe fn request<'a>(
        &'a self,
        copies: &Copies,
        devices: Ends<Device>,
        target: &str,
        target_end: End,
    ) -> Result<impl Fn() -> Result<()> + use<'a>> {
        let list = |end: End| -> Result<XferDescList> {
            let mut list = XferDescList::new(mem_type(devices[end]))?;
            for copy in copies.iter() {
                let address = if end == End::Src { copy.from } else { copy.to };
                list.add_desc(address as usize, copy.size, devices[end].unwrap_or(0).into());
            }
            Ok(list)
        };
        let operation = if target_end == End::Dst { XferOp::Write } else { XferOp::Read };
        let ours = list(target_end.other())?;
        let theirs = list(target_end)?;
        let request = self.agent.create_xfer_req(operation, &ours, &theirs, target, None)?;
        Ok(move || {
            let began = Instant::now();
            let mut running = self.agent.post_xfer_req(&request, None)?;
            while running {
                ensure!(began.elapsed() < TIMEOUT, "a request did not end in {TIMEOUT:?}");
                running = !self.agent.get_xfer_status(&request)?.is_success();
            }
            Ok(())
        })
    }
}
