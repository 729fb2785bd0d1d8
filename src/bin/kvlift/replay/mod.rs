//! `kvlift replay`: a serving trace through a tiered cache, with every loaded block checked.

mod cache;
mod disk;
mod report;
mod scale;
mod tiers;
mod trace;

use crate::WrongBytes;
use crate::baseline::Folder;
use crate::machine::Machine;
use crate::model::{MODELS, Model};
use crate::output::{self, parse_size};
use anyhow::{Context, Result, bail};
use cache::Cache;
use clap::value_parser;
use disk::Disk;
use kvlift::ffi::{KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_SYSTEM};
use report::{Mismatch, Report, Setup};
use scale::Scale;
use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Instant;
use tiers::Tiers;

const GENERATED_REQUESTS: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// JSON Lines, one request a line, as {"hash_ids": [0, 1, 2]}; - reads standard input
    #[arg(required_unless_present = "generated")]
    trace: Option<PathBuf>,
    /// Play a generated workload instead of a trace
    #[arg(long, conflicts_with = "trace")]
    generated: bool,
    /// Play only the first N requests, up to 10 million [default: all, or 1000 generated ones]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    requests: Option<u32>,
    #[arg(long, default_value = MODELS[0].name,
          help = format!("Whose KV-cache geometry to use: a Hugging Face config.json, its folder, or {}", Model::names()))]
    model: PathBuf,
    /// Hold one rank's share of the model's KV heads, of this many tensor-parallel ranks
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), default_value_t = 1)]
    tp: u32,
    /// Tokens stored for each id, of the 512 that it stands for [default: up to 16, to fit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(trace::TOKENS_PER_ID)))]
    tokens_per_id: Option<u32>,
    /// Size of the tier that the model reads, on the GPU if there is one [default: to fit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    primary_size: Option<u64>,
    /// Size of the tier in host memory that evicted blocks go to [default: to fit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    secondary_size: Option<u64>,
    /// Add a third tier, in a file in this folder that leaves nothing behind
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
    /// Size of the tier on disk [default: a quarter of the free space, up to 64GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "disk")]
    disk_size: Option<u64>,
    /// Flip a bit in every Nth block that enters each lower tier, to see the checks catch it
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    corrupt_every: Option<u64>,
}

/// The trace is read before the machine is opened, so that a bad one is refused at once.
pub fn run(
    arguments: &Arguments,
    open: impl FnOnce() -> Result<Machine>,
    json: bool,
) -> Result<()> {
    let model = Model::find(&arguments.model)?.on_rank(arguments.tp)?;
    let limit = arguments.requests.map(|requests| requests as usize);
    let (requests, workload) = match &arguments.trace {
        Some(path) => (trace::read(path, limit.unwrap_or(usize::MAX))?, path.display().to_string()),
        None => (
            trace::generate(limit.unwrap_or(GENERATED_REQUESTS)),
            "generated conversations, not a real trace".into(),
        ),
    };
    let folder = arguments.disk.as_deref().map(Folder::open).transpose()?;
    let (machine, distinct_ids) =
        (open()?, requests.iter().flatten().collect::<HashSet<_>>().len());
    let scale = Scale::choose(arguments, &model, &machine, folder.as_ref(), distinct_ids)?;
    let (storages, [primary_storage, secondary_storage]) = match machine.gpu {
        Ok(_) => ([KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED], ["device", "pinned"]),
        Err(_) => ([KVLIFT_STORAGE_SYSTEM; 2], ["system"; 2]),
    };
    let disk = folder.as_ref().map(|folder| Disk::new(&machine.context, folder, &model, &scale));
    let disk = disk.transpose().context("making the disk tier (see --disk-size)")?;
    let mut tiers =
        Tiers::new(&machine.context, storages, disk, &model, &scale, arguments.corrupt_every)
            .context("allocating the tiers (see --primary-size and --secondary-size)")?;

    let mut cache = Cache::new(scale.primary_blocks, &scale.lower_blocks());
    let start = Instant::now();
    for ids in output::progress(requests.len(), "requests")?.wrap_iter(requests.iter()) {
        for part in ids.chunks(cache.step_limit) {
            let spoiled = tiers
                .apply(&cache.step(part))
                .with_context(|| format!("request {}", tiers.tally.requests + 1))?;
            spoiled.into_iter().for_each(|id| cache.forget(id));
        }
        tiers.tally.requests += 1;
        tiers.tally.references += ids.len() as u64;
    }

    let (generated, hardware) = (arguments.generated, machine.describe());
    let setup = Setup {
        workload,
        generated,
        hardware,
        primary_storage,
        secondary_storage,
        disk_folder: folder.map(|folder| folder.path.display().to_string()),
        model,
        scale,
        distinct_ids,
    };
    let report = Report::new(setup, tiers.tally, start.elapsed());
    let printed = output::print(&report, json);
    if let Some(Mismatch { request, id, .. }) = report.mismatches.first() {
        let count = report.mismatches.len();
        bail!(WrongBytes(format!(
            "{count} blocks had the wrong digest; the first was id {id} in request {request}"
        )));
    }
    printed
}
