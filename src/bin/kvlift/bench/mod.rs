//! `kvlift bench`: each route beside what a runtime would use instead, in one run.

mod job;
mod report;
mod rig;

use crate::baseline::Driver;
use crate::machine::Machine;
use crate::output::{self, parse_size};
use anyhow::{Result, bail};
use clap::{ValueEnum, value_parser};
use job::{Job, POOL_PER_JOB, Role};
use kvlift::ffi::*;
use report::Report;
use rig::{Images, Rig};
use serde::Serialize;
use std::fmt;

#[derive(clap::Args)]
pub struct Arguments {
    /// Which routes to time [default: all that this machine has]
    #[arg(long, value_delimiter = ',')]
    routes: Vec<Route>,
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
    method: Method,
    /// Timed runs of each way, after one to warm up; a way stops early after a second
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

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Route {
    DeviceToPinned,
    PinnedToDevice,
    DeviceToDevice,
    DeviceToSystem,
    SystemToDevice,
    SystemToSystem,
}

impl Route {
    fn storages(self) -> [i32; 2] {
        match self {
            Self::DeviceToPinned => [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED],
            Self::PinnedToDevice => [KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE],
            Self::DeviceToDevice => [KVLIFT_STORAGE_DEVICE; 2],
            Self::DeviceToSystem => [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_SYSTEM],
            Self::SystemToDevice => [KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_DEVICE],
            Self::SystemToSystem => [KVLIFT_STORAGE_SYSTEM; 2],
        }
    }

    fn roles(self) -> [Role; 2] {
        match self {
            Self::PinnedToDevice | Self::SystemToDevice => [Role::Cache, Role::Runtime],
            _ => [Role::Runtime, Role::Cache],
        }
    }

    fn needs_gpu(self) -> bool {
        self.storages().contains(&KVLIFT_STORAGE_DEVICE)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub fn run(arguments: &Arguments, machine: &Machine, json: bool) -> Result<()> {
    let mut routes = arguments.routes.clone();
    if let (Err(reason), Some(route)) =
        (&machine.gpu, routes.iter().find(|route| route.needs_gpu()))
    {
        bail!("--routes has {route}, which needs a GPU: {reason}");
    }
    if routes.is_empty() {
        routes.extend(
            Route::value_variants()
                .iter()
                .filter(|route| machine.gpu.is_ok() || !route.needs_gpu()),
        );
    }
    machine.check_host_fits(
        arguments.size.saturating_mul(Images::HOST_POOLS * POOL_PER_JOB),
        "--size",
    )?;
    let job = |region: &u64| {
        Job::new(arguments.size, *region, arguments.layers, arguments.consecutive_cache)
    };
    let jobs = arguments.regions.iter().map(job).collect::<Result<Vec<_>>>()?;

    let driver = machine.gpu.as_ref().ok().map(|gpu| Driver::open(gpu.device)).transpose()?;
    let (mut images, mut results) = (Images::new(arguments.size), Vec::new());
    let progress = output::progress(routes.len() * jobs.len(), "cases")?;
    for route in routes {
        let mut rig = Rig::new(route, &machine.context, driver.as_ref(), &mut images, arguments)?;
        for job in &jobs {
            results.push(rig.compare(job)?);
            progress.inc(1);
        }
    }
    drop(progress);
    let (hardware, host_threads) = (machine.describe(), machine.context.info()?.host_threads);
    output::print(
        &Report { hardware, host_threads, consecutive_cache: arguments.consecutive_cache, results },
        json,
    )
}
