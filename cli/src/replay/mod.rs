//! `kvlift replay`: a serving trace through a tiered cache, with every loaded block checked.

mod cache;
mod disk;
mod prefill;
mod report;
mod scale;
mod tiers;

use crate::WrongBytes;
use crate::baseline::Folder;
use crate::machine::Machine;
use crate::model;
use crate::output::{self, parse_size};
use anyhow::{Context, Result, bail};
use cache::Cache;
use clap::value_parser;
use disk::Disk;
use kvlift::ffi::{KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_SYSTEM};
use kvlift_cli::trace::{self, IdSize, Trace};
use prefill::Prefill;
use report::{Mismatch, Report, Setup};
use scale::Scale;
use std::path::PathBuf;
use std::time::Instant;
use tiers::Tiers;

const GENERATED_REQUESTS: usize = 1000;

#[derive(clap::Args)]
pub struct Arguments {
    /// One request a line, as {"hash_ids": [0, 1, 2]}, or agents' sessions, as {"requests": [...]}; - reads standard input
    #[arg(required_unless_present = "generated")]
    trace: Option<PathBuf>,
    /// Play a generated workload instead of a trace
    #[arg(long, conflicts_with = "trace")]
    generated: bool,
    /// Play only the first N requests, up to 10 million [default: all, or 1000 generated ones]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    requests: Option<u32>,
    #[command(flatten)]
    model: model::Arguments,
    /// Tokens stored for each id, of those that it stands for [default: up to 16, to fit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(trace::MOST_TOKENS)))]
    tokens_per_id: Option<u32>,
    /// Tokens that an id of the trace stands for [default: its block_size, or what its lengths show]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(trace::MOST_TOKENS)))]
    trace_tokens_per_id: Option<u32>,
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
    let model = arguments.model.geometry()?;
    let limit = arguments.requests.map(|requests| requests as usize);
    let given = arguments.trace_tokens_per_id.map(|tokens| IdSize::known(tokens, "as given"));
    let (Trace { requests, id_size }, workload) = match &arguments.trace {
        Some(path) => {
            (trace::read(path, limit.unwrap_or(usize::MAX), given)?, path.display().to_string())
        }
        None => (
            trace::generate(limit.unwrap_or(GENERATED_REQUESTS), given),
            "generated conversations, not a real trace".into(),
        ),
    };
    let folder = arguments.disk.as_deref().map(Folder::open).transpose()?;
    let machine = open()?;
    let labels = prefill::labels(&requests);
    let distinct_ids = labels.len();
    let scale =
        Scale::choose(arguments, &model, &id_size, &machine, folder.as_ref(), distinct_ids)?;
    let (storages, [primary_storage, secondary_storage]) = match machine.gpu {
        Ok(_) => ([KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED], ["device", "pinned"]),
        Err(_) => ([KVLIFT_STORAGE_SYSTEM; 2], ["system"; 2]),
    };
    let disk = folder.as_ref().map(|folder| Disk::new(&machine.context, folder, &model, &scale));
    let disk = disk.transpose().context("making the disk tier (see --disk-size)")?;
    let prefill = Prefill::new(&machine.context, storages, &model, &scale, labels)?;
    let mut tiers = Tiers::new(
        &machine.context,
        storages,
        disk,
        prefill,
        &model,
        &scale,
        arguments.corrupt_every,
    )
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
        trace_tokens_per_id_basis: id_size.basis,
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
