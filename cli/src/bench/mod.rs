//! `kvlift bench`: each route beside what a runtime would use instead, in one run.

mod file_loop;
mod file_report;
mod file_rig;
mod fio;
mod images;
mod job;
mod peer;
mod peer_process;
mod peer_report;
mod peer_rig;
mod report;
mod rig;
mod route;
mod staging;
mod store;
mod studies;
mod turns;

pub use peer::serve as serve_as_peer;

use crate::api::Context;
use crate::baseline::Driver;
use crate::baseline::Folder;
use crate::machine::{Machine, why_no_nixl};
use crate::output::{self, parse_size};
use anyhow::{Result, bail};
use clap::{ValueEnum, value_parser};
use file_report::FileReport;
use file_rig::FileRig;
use images::Images;
use job::{Job, POOL_PER_JOB};
use kvlift::ffi::*;
use peer::Transport;
use peer_report::PeerReport;
use report::Report;
use rig::Rig;
use route::Route;
use std::path::PathBuf;
use store::Site;
use studies::{Lab, Study};

#[derive(clap::Args)]
pub struct Arguments {
    /// Which routes to time [default: all that this machine has, unless --studies is given]
    #[arg(long, value_delimiter = ',')]
    routes: Vec<Route>,
    /// Which studies to run on the GPU [default: all, unless --routes is given]
    #[arg(long, value_delimiter = ',')]
    studies: Vec<Study>,
    /// Time the file routes too, on files in this folder that leave nothing behind
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
    /// The contiguous bytes of one layer's keys in one block
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = parse_size, default_value = "1KiB,4KiB,32KiB,2MiB")]
    regions: Vec<u64>,
    /// The bytes that one transfer moves
    #[arg(long, value_parser = parse_size, default_value = "256MiB")]
    size: u64,
    /// Layers in a block; fewer are used where that would leave under 16 blocks
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=16_384), default_value_t = 32)]
    layers: u64,
    /// Give the fully contiguous pool consecutive ids, not random ones
    #[arg(long)]
    consecutive_cache: bool,
    /// How kvlift moves bytes on GPU routes
    #[arg(long, default_value = "automatic")]
    gpu_method: Method,
    /// The size of a slot of staging on local routes [default: the library's]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    staging_slot_size: Option<u64>,
    /// How bytes reach the peer, which is a second process on this machine
    #[arg(long, default_value = "automatic")]
    transport: Transport,
    /// On peer routes, make both pools fully contiguous, and give raw NIXL one descriptor a block
    #[arg(long)]
    whole_blocks: bool,
    /// On peer routes, let NIXL touch device memory, by RDMA or CUDA IPC
    #[arg(long)]
    gpu_rdma: bool,
    /// On peer routes, let NIXL write from pool to pool (KVLIFT_FLAG_PEER_IN_PLACE)
    #[arg(long)]
    in_place: bool,
    /// Timed runs of each way, after one to warm up; slow ways stop early
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), default_value_t = 15)]
    repeats: u32,
}

#[derive(Clone, Copy, ValueEnum)]
#[repr(i32)]
enum Method {
    Automatic = KVLIFT_METHOD_AUTOMATIC,
    #[value(name = "copy_engine")]
    CopyEngine = KVLIFT_METHOD_COPY_ENGINE,
    Kernel = KVLIFT_METHOD_KERNEL,
    Staged = KVLIFT_METHOD_STAGED,
}

impl Arguments {
    fn preferences(&self) -> kvlift_preferences {
        kvlift_preferences { gpu_method: self.gpu_method as i32, ..Default::default() }
    }

    fn wants_all(&self) -> bool {
        self.routes.is_empty() && self.studies.is_empty()
    }

    /// The studies that were named, or else all that can run.
    fn studies(&self, machine: &Machine) -> Result<&[Study]> {
        match &machine.gpu {
            Ok(_) if self.wants_all() => Ok(Study::value_variants()),
            Err(reason) if !self.studies.is_empty() => bail!("--studies needs a GPU: {reason}"),
            _ => Ok(&self.studies),
        }
    }

    /// Why the peer routes cannot run, if they are wanted. If not, NIXL is not loaded.
    fn peers_unavailable(&self) -> Option<String> {
        let wanted = self.wants_all() || self.routes.iter().any(|route| route.needs_peer());
        wanted.then(why_no_nixl).flatten()
    }

    /// The routes that were named, or else all that can run.
    fn routes(&self, machine: &Machine, peers_unavailable: Option<&str>) -> Result<Vec<Route>> {
        let lack = |route: &Route| match &machine.gpu {
            Err(reason) if route.needs_gpu() => Some(format!("a GPU: {reason}")),
            _ if route.needs_disk() && self.disk.is_none() => Some("--disk DIR".into()),
            _ if route.needs_peer() => peers_unavailable.map(|reason| format!("a peer: {reason}")),
            _ => None,
        };
        if self.wants_all() {
            let all = Route::value_variants().iter().copied();
            return Ok(all.filter(|route| lack(route).is_none()).collect());
        }
        for route in &self.routes {
            if let Some(lack) = lack(route) {
                bail!("--routes has {route}, which needs {lack}");
            }
        }
        Ok(self.routes.clone())
    }
}

fn check_disk_fits(folder: &Folder, route: Route, job_bytes: u64) -> Result<()> {
    let in_files = |sizes: [u64; 2]| -> Vec<u64> {
        let ends = sizes.into_iter().zip(route.storages());
        ends.filter_map(|(size, storage)| (storage == KVLIFT_STORAGE_FILE).then_some(size))
            .collect()
    };
    let pools = in_files([job_bytes.saturating_mul(POOL_PER_JOB); 2]);
    folder.check_fits(&pools, &format!("--size is {job_bytes}, so {route} would take"))?;
    if route.is_staged_file() {
        let cause = format!("--routes has {route}, whose measure of staging takes");
        folder.check_fits(&in_files(staging::store_bytes()), &cause)?;
    }
    Ok(())
}

pub fn run(arguments: &Arguments, machine: &Machine, json: bool) -> Result<()> {
    let peers_unavailable = arguments.peers_unavailable();
    let routes = arguments.routes(machine, peers_unavailable.as_deref())?;
    let studies = arguments.studies(machine)?;
    let folder = arguments.disk.as_deref().map(Folder::open).transpose()?;
    if let Some(folder) = &folder {
        routes.iter().try_for_each(|route| check_disk_fits(folder, *route, arguments.size))?;
    }
    let has_peer = routes.iter().any(|route| route.needs_peer());
    let host_pools = if has_peer { Images::HOST_POOLS_WITH_PEER } else { Images::HOST_POOLS };
    machine.check_host_fits(arguments.size.saturating_mul(host_pools * POOL_PER_JOB), "--size")?;
    let job = |region: &u64| {
        Job::new(arguments.size, *region, arguments.layers, arguments.consecutive_cache)
    };
    let jobs = arguments.regions.iter().map(job).collect::<Result<Vec<_>>>()?;

    let device = machine.gpu.as_ref().ok().map(|gpu| gpu.device);
    let driver = device.map(Driver::open).transpose()?;
    let context =
        Context::with_staging(device.unwrap_or(0), arguments.staging_slot_size.unwrap_or(0))?;
    let site = Site { context: &context, driver: driver.as_ref(), folder: folder.as_ref() };
    let images = Images::new(arguments.size);
    let (mut results, mut file_results, mut staging) = (Vec::new(), Vec::new(), Vec::new());
    let mut peer_results = Vec::new();
    let progress = output::progress(routes.len() * jobs.len() + studies.len(), "cases")?;
    for route in routes {
        if route.is_staged_file() {
            staging.push(staging::measure(route, site, device.unwrap_or(0))?);
        }
        if route.needs_peer() {
            peer_rig::with_rig(route, site, device.unwrap_or(0), &images, arguments, |rig| {
                for job in &jobs {
                    peer_results.push(rig.compare(job)?);
                    progress.inc(1);
                }
                Ok(())
            })?;
        } else if route.needs_disk() {
            let rig = FileRig::new(route, site, &images, arguments)?;
            for job in &jobs {
                file_results.push(rig.compare(job)?);
                progress.inc(1);
            }
        } else {
            let rig = Rig::new(route, site, &images, arguments)?;
            for job in &jobs {
                results.push(rig.compare(job)?);
                progress.inc(1);
            }
        }
    }
    let lab =
        driver.as_ref().map(|driver| Lab { machine, site, driver, images: &images, arguments });
    let run = |(study, lab): (&Study, &Lab)| study.run(lab).inspect(|_| progress.inc(1));
    let studies = studies.iter().zip(lab.iter().cycle()).map(run).collect::<Result<_>>()?;
    drop(progress);
    let files = folder.filter(|_| !file_results.is_empty()).map(|folder| FileReport {
        folder: folder.path.display().to_string(),
        results: file_results,
        staging,
    });
    let report = Report {
        hardware: machine.describe(),
        host_threads: machine.context.info()?.host_threads,
        consecutive_cache: arguments.consecutive_cache,
        results,
        files,
        peers: has_peer.then_some(PeerReport {
            transport: arguments.transport,
            whole_blocks: arguments.whole_blocks,
            gpu_rdma: arguments.gpu_rdma,
            in_place: arguments.in_place,
            results: peer_results,
        }),
        peers_unavailable,
        studies,
    };
    output::print(&report, json)
}
