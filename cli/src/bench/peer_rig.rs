//! Times a route with a peer beside raw NIXL, in turns, on the same memory and ids.
//!
//! Each way is checked in an untimed run of its own, by the process that has the destination.

use super::images::{Images, POISON};
use super::job::Job;
use super::peer::{Order, Ready, Setup};
use super::peer_process::{Channel, PeerProcess};
use super::peer_report::PeerRow;
use super::store::{Site, Store};
use super::turns::{Way, take_turns, timed};
use super::{Arguments, Route};
use crate::WrongBytes;
use crate::baseline::nixl::RawAgent;
use anyhow::{Context, Result, bail};
use kvlift::ffi::KVLIFT_FLAG_PEER_IN_PLACE;
use std::time::Duration;

/// The ways stop taking turns after this long.
const PATIENCE: Duration = Duration::from_secs(4);
/// Raw NIXL gets only as much of a job as it moves in this long.
const LONGEST_RAW_RUN: Duration = Duration::from_secs(1);
/// That is judged by a trial of this share of the job.
const TRIALS_PER_JOB: usize = 32;

pub struct PeerRig<'a> {
    setup: Setup,
    arguments: &'a Arguments,
    site: Site<'a>,
    images: &'a Images,
    channel: &'a Channel,
    store: &'a Store<'a>,
    /// Where the source and the destination start, each in its own process.
    bases: [u64; 2],
    /// Our agent and the name of the peer's, or why either is missing.
    raw: &'a Result<(RawAgent, String), String>,
}

/// Starts a peer for the route, and ends it after `work`.
pub fn with_rig(
    route: Route,
    site: Site,
    device: u32,
    images: &Images,
    arguments: &Arguments,
    work: impl FnOnce(&PeerRig) -> Result<()>,
) -> Result<()> {
    let remote_end = route.remote_end().context("the route has no peer")?;
    let Arguments { transport, size: job_bytes, whole_blocks, gpu_rdma, .. } = *arguments;
    let setup = Setup { route, remote_end, device, transport, job_bytes, whole_blocks, gpu_rdma };
    // These are dropped in reverse, so the peer outlives our connections to it. The context is
    // a new one because NIXL would change how the other routes run.
    let process = PeerProcess::start()?;
    let (channel, context) = (&process.channel, setup.context()?);
    let ready: Ready = channel.ask(&setup)?;
    let site = Site { context: &context, ..site };
    let store = images.store(site, route, 1 - remote_end)?;
    let raw = ready.raw.and_then(|metadata| {
        // SAFETY: the store was declared first, so it is dropped later.
        unsafe { setup.raw_agent(&store, 1 - remote_end) }
            .and_then(|agent| agent.connect(&metadata).map(|target| (agent, target)))
            .map_err(|error| format!("{error:#}"))
    });
    let mut bases = [store.base; 2];
    bases[remote_end] = ready.base;
    let (store, raw) = (&store, &raw);
    work(&PeerRig { setup, arguments, site, images, channel, store, bases, raw })
        .with_context(|| format!("on {route}"))
}

impl<'a> PeerRig<'a> {
    pub fn compare(&self, job: &Job) -> Result<PeerRow> {
        let (setup, preferences) =
            (self.setup, self.setup.preferences(self.arguments.preferences()));
        let (roles, run_bytes) = (setup.roles(), setup.run_bytes(job));
        let runs = (job.bytes() / run_bytes) as usize;
        let metadata: Vec<u8> = self.channel.ask(&Order::Export(job.clone()))?;
        let remote = self.site.context.import(&metadata)?;
        // SAFETY: the rig's store outlives this call.
        let local = unsafe { job.pool(roles[1 - setup.remote_end], self.store) }?;
        let [from, to] = [0, 1].map(|end| {
            (if end == setup.remote_end { &remote } else { &local }).blocks(job.ids(roles[end]))
        });
        let taken = from.route_to(to, &preferences)?;
        let flags = if self.arguments.in_place { KVLIFT_FLAG_PEER_IN_PLACE } else { 0 };
        let kvlift = timed(job.bytes(), || from.copy_with_flags(to, &preferences, flags));
        self.check("kvlift", job, runs, &kvlift)?;

        let (mut raw, mut raw_bytes) = (None, None);
        if let Ok(agents) = self.raw {
            let trial = self.raw_way(agents, job, runs.div_ceil(TRIALS_PER_JOB))?;
            // The first run may have to connect.
            let in_time = trial()?.max(trial()?) * 1e9 * LONGEST_RAW_RUN.as_secs_f64();
            let runs = (in_time as usize / run_bytes as usize).clamp(1, runs);
            let way = self.raw_way(agents, job, runs)?;
            self.check("raw NIXL", job, runs, &way)?;
            (raw, raw_bytes) = (Some(way), Some(runs as u64 * run_bytes));
        }

        let [kvlift, raw] = take_turns([Some(kvlift), raw], self.arguments.repeats, PATIENCE)?;
        let kvlift = kvlift.context("kvlift was not timed")?;
        Ok(PeerRow {
            route: setup.route,
            strategy: taken.strategy,
            method: taken.method,
            region_bytes: job.region,
            layers: job.layers,
            blocks: job.blocks,
            bytes: job.bytes(),
            descriptor_bytes: run_bytes,
            kvlift_gb_per_s: kvlift,
            raw_gb_per_s: raw,
            times_raw: raw.map(|raw| kvlift / raw),
            raw_bytes,
            raw_unavailable: self.raw.as_ref().err().cloned(),
        })
    }

    fn raw_way(
        &self,
        (agent, target): &'a (RawAgent, String),
        job: &Job,
        runs: usize,
    ) -> Result<Way<'a>> {
        let setup = &self.setup;
        let copies = setup.copies(job, self.bases, runs);
        // SAFETY: the ways run one at a time, and a failure of any ends the benchmark.
        let run = unsafe { agent.request(&copies, setup.places(), (target, setup.remote_end)) }
            .context("raw NIXL refused a request")?;
        Ok(timed(runs as u64 * setup.run_bytes(job), move || run().context("raw NIXL failed")))
    }

    /// Runs a way once. It must make the job's first `runs` copies, and change nothing else.
    fn check(&self, way: &str, job: &Job, runs: usize, run: &Way) -> Result<()> {
        if self.setup.remote_end == 0 {
            self.store.fill(POISON)?;
            run()?;
            let copies = self.setup.copies(job, self.bases, runs);
            return self.images.verify((way, self.setup.route), self.bases[0], self.store, &copies);
        }
        self.channel.ask::<()>(&Order::Poison)?;
        run()?;
        if let Some(wrong) = self.channel.ask(&Order::Verify { way: way.into(), runs })? {
            bail!(WrongBytes(wrong));
        }
        Ok(())
    }
}
