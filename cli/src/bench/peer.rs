//! The second process of a peer route. It has the remote pool, and checks what arrives there.

use super::Route;
use super::images::{Images, POISON};
use super::job::{Job, Role};
use super::peer_process::Channel;
use super::store::{Site, Store};
use crate::WrongBytes;
use crate::api::Context;
use crate::baseline::nixl::{Place, RawAgent, Registered};
use crate::baseline::{Copies, Driver, die_with_parent};
use anyhow::{Context as _, Result};
use kvlift::ffi::*;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::AsFd;

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[repr(i32)]
pub enum Transport {
    /// The default, which is a copy between the two processes
    Automatic = KVLIFT_TRANSPORT_AUTOMATIC,
    /// TCP on loopback
    Tcp = KVLIFT_TRANSPORT_TCP,
}

/// The first message to a peer, which answers with `Ready`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Setup {
    pub route: Route,
    pub remote_end: usize,
    pub device: u32,
    pub transport: Transport,
    pub job_bytes: u64,
    pub whole_blocks: bool,
    pub gpu_rdma: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Ready {
    /// The address of the peer's store.
    pub base: u64,
    /// The metadata of its raw agent, or why it has none.
    pub raw: Result<Vec<u8>, String>,
}

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Replaces the exported pool. The answer is its metadata.
    Export(Job),
    Poison,
    /// The answer says what is wrong, unless only the job's first `runs` copies have arrived.
    Verify {
        way: String,
        runs: usize,
    },
}

impl Setup {
    pub fn context(&self) -> Result<Context> {
        Context::with_nixl(
            self.device,
            self.transport as i32,
            &self.preferences(Default::default()),
        )
    }

    pub fn preferences(&self, usual: kvlift_preferences) -> kvlift_preferences {
        match self.gpu_rdma {
            true => {
                kvlift_preferences { policy: KVLIFT_POLICY_PREFER_NIXL, allow_gpu_rdma: 1, ..usual }
            }
            false => usual,
        }
    }

    pub fn roles(&self) -> [Role; 2] {
        let whole = |role| self.whole_blocks && role == Role::Runtime;
        self.route.roles().map(|role| if whole(role) { Role::UpperCache } else { role })
    }

    pub fn places(&self) -> [Place; 2] {
        self.route.storages().map(|end| (end == KVLIFT_STORAGE_DEVICE).then_some(self.device))
    }

    pub fn run_bytes(&self, job: &Job) -> u64 {
        if self.whole_blocks { job.block_bytes() } else { job.region }
    }

    /// The job's first `runs` regions, or blocks if those are whole.
    pub fn copies(&self, job: &Job, bases: [u64; 2], runs: usize) -> Copies {
        let all = if self.whole_blocks { Job::block_copies } else { Job::copies };
        let mut copies = Copies::default();
        for (from, to, size) in all(job, self.roles(), bases).iter().take(runs) {
            copies.push(from, to, size as u64);
        }
        copies
    }

    /// Raw NIXL over the store at one end.
    ///
    /// # Safety
    /// The agent is dropped before the store.
    pub unsafe fn raw_agent(&self, store: &Store, end: usize) -> Result<RawAgent> {
        // A UCX that kvlift has loaded prints nothing into the report.
        Context::with_nixl(self.device, KVLIFT_TRANSPORT_TCP, &Default::default())?
            .start_peers()?;
        let transports = match self.transport {
            Transport::Automatic => "all",
            // NIXL takes only one name here, and cannot reach a GPU without UCX's CUDA transports.
            Transport::Tcp if self.route.needs_gpu() => "^sm",
            Transport::Tcp => "tcp",
        };
        let range = Registered { address: store.base, size: store.size, place: self.places()[end] };
        // SAFETY: the caller keeps the store.
        unsafe { RawAgent::start(&range, transports, end == self.remote_end) }
    }
}

/// Obeys the process at the other end of standard input.
pub fn serve() -> Result<()> {
    // If the parent died before this, the channel is closed.
    die_with_parent()?;
    let channel = Channel::new(io::stdin().as_fd().try_clone_to_owned()?.into());
    obey(&channel)
        .or_else(|error| channel.send(&Err::<(), _>(format!("{error:#}"))).map_err(|_| error))
}

fn obey(channel: &Channel) -> Result<()> {
    let Some(setup) = channel.receive::<Setup>()? else { return Ok(()) };
    let (route, end, context) = (setup.route, setup.remote_end, setup.context()?);
    // Asking the library for the GPU loads the driver.
    let open_driver = || context.gpu().and_then(|_| Driver::open(setup.device));
    let driver = route.needs_gpu().then(open_driver).transpose()?;
    let images = Images::new(setup.job_bytes);
    let site = Site { context: &context, driver: driver.as_ref(), folder: None };
    let store = images.store(site, route, end)?;
    // SAFETY: the store was declared first, so it is dropped later.
    let agent = unsafe { setup.raw_agent(&store, end) }.map_err(|error| format!("{error:#}"));
    let raw = match &agent {
        Ok(agent) => Ok(agent.metadata()?),
        Err(reason) => Err(reason.clone()),
    };
    channel.answer(Ready { base: store.base, raw })?;

    let mut exported = None;
    while let Some(order) = channel.receive()? {
        match order {
            Order::Export(job) => {
                drop(exported.take());
                // SAFETY: as for the agent.
                let pool = unsafe { job.pool(setup.roles()[end], &store) }?;
                channel.answer(context.export(&pool)?)?;
                exported = Some((job, pool));
            }
            Order::Poison => channel.answer(store.fill(POISON)?)?,
            Order::Verify { way, runs } => {
                let (job, _) = exported.as_ref().context("no pool is exported")?;
                let copies = setup.copies(job, [0, store.base], runs);
                let wrong = images.verify((&way, route), 0, &store, &copies).err();
                let wrong = wrong.map(|error| error.downcast::<WrongBytes>()).transpose()?;
                channel.answer(wrong.map(|wrong| wrong.0))?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::os::unix::net::UnixStream;

    #[test]
    #[ignore = "needs NIXL: set KVLIFT_NIXL_LIBRARY"]
    fn a_peer_finds_missing_and_stray_regions() -> Result<()> {
        let (ours, theirs) = UnixStream::pair()?;
        let peer = std::thread::spawn(|| obey(&Channel::new(theirs)));
        let (channel, job) = (Channel::new(ours), Job::new(4096, 64, 2, false)?);
        let setup = Setup {
            route: Route::SystemToRemoteSystem,
            remote_end: 1,
            device: 0,
            transport: Transport::Automatic,
            job_bytes: job.bytes(),
            whole_blocks: false,
            gpu_rdma: false,
        };
        let context = setup.context()?;
        let site = Site { context: &context, driver: None, folder: None };
        let store = Images::new(job.bytes()).store(site, setup.route, 0)?;
        channel.ask::<Ready>(&setup)?;
        let remote = context.import(&channel.ask::<Vec<u8>>(&Order::Export(job.clone()))?)?;
        channel.ask::<()>(&Order::Poison)?;
        // SAFETY: the store was declared first, so it is dropped later.
        let local = unsafe { job.pool(Role::Runtime, &store) }?;
        let [from, to] = setup.roles().map(|role| &job.ids(role)[..2]);
        local.blocks(from).copy_to(remote.blocks(to), &Default::default())?;

        // Two blocks are eight regions.
        let wrong = |runs| channel.ask::<Option<String>>(&Order::Verify { way: "it".into(), runs });
        assert_eq!(wrong(8)?, None);
        assert!(wrong(9)?.is_some_and(|wrong| wrong.contains("on route system-to-remote-system")));
        assert!(wrong(7)?.is_some());
        drop((remote, channel));
        peer.join().expect("the peer does not panic")
    }
}
