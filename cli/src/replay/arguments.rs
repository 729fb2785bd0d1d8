//! The flags of `kvlift replay`.

use crate::model;
use crate::output::parse_size;
use clap::value_parser;
use kvlift_cli::trace;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Arguments {
    /// One request a line, as {"hash_ids": [0, 1, 2]}, or agents' sessions, as {"requests": [...]}; - reads standard input
    #[arg(required_unless_present = "generated")]
    pub trace: Option<PathBuf>,
    /// Play a generated workload instead of a trace
    #[arg(long, conflicts_with = "trace")]
    pub generated: bool,
    /// Play only the first N requests, up to 10 million [default: all, or 1000 generated ones]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=10_000_000))]
    pub requests: Option<u32>,
    #[command(flatten)]
    pub model: model::Arguments,
    /// Tokens stored for each id, of those that it stands for [default: up to 16, to fit]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(trace::MOST_TOKENS)))]
    pub tokens_per_id: Option<u32>,
    /// Tokens that an id of the trace stands for [default: its block_size, or what its lengths show]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(trace::MOST_TOKENS)))]
    pub trace_tokens_per_id: Option<u32>,
    /// Size of the tier that the model reads, on the GPU if there is one [default: to fit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub primary_size: Option<u64>,
    /// Size of the tier in host memory that evicted blocks go to [default: to fit]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub secondary_size: Option<u64>,
    /// Add a third tier, in a file in this folder that leaves nothing behind
    #[arg(long, value_name = "DIR")]
    pub disk: Option<PathBuf>,
    /// Size of the tier on disk [default: a quarter of the free space, up to 64GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "disk")]
    pub disk_size: Option<u64>,
    /// Flip a bit in every Nth block that enters each lower tier, to see the checks catch it
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    pub corrupt_every: Option<u64>,
}
