//! What a replay counts, and its report.

use super::scale::Scale;
use crate::api::RouteInfo;
use crate::model::Geometry;
use crate::output::{gigabytes_per_second, size};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

#[derive(Default)]
pub struct Counts {
    pub requests: u64,
    pub references: u64,
    pub misses: u64,
    pub verified: u64,
    pub offloads: Traffic,
    pub loads: Traffic,
    pub spills: Traffic,
    pub disk_loads: Traffic,
    pub mismatches: Vec<Mismatch>,
}

impl Counts {
    pub fn add_mismatch(&mut self, id: u64, found_by: Check) {
        self.mismatches.push(Mismatch { request: self.requests + 1, id, found_by });
    }
}

#[derive(Default)]
pub struct Traffic {
    pub blocks: u64,
    /// From each submit to its completion.
    pub time: Duration,
    /// Blocks by route.
    pub routes: BTreeMap<RouteInfo, u64>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Mismatch {
    /// Counted from 1.
    pub request: u64,
    pub id: u64,
    pub found_by: Check,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// The verified transfer to disk.
    Spill,
    /// The verified transfer from disk.
    DiskLoad,
    /// Hashing a block again after it was loaded.
    Checksum,
}

/// What was played, and on what.
#[derive(Serialize)]
pub struct Setup {
    pub workload: String,
    pub generated: bool,
    pub hardware: String,
    pub primary_storage: &'static str,
    pub secondary_storage: &'static str,
    pub disk_folder: Option<String>,
    pub model: Geometry,
    pub scale: Scale,
    pub trace_tokens_per_id_basis: String,
    pub distinct_ids: usize,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    setup: Setup,
    requests: u64,
    references: u64,
    primary_hits: Share,
    secondary_hits: Share,
    disk_hits: Share,
    misses: Share,
    offloads: Flow,
    loads: Flow,
    spills: Flow,
    disk_loads: Flow,
    verified_blocks: u64,
    pub mismatches: Vec<Mismatch>,
    seconds: f64,
}

#[derive(Serialize)]
struct Share {
    blocks: u64,
    rate: f64,
}

#[derive(Serialize)]
struct Flow {
    blocks: u64,
    bytes: u64,
    seconds: f64,
    gb_per_s: f64,
    routes: Vec<RouteCount>,
}

#[derive(Serialize)]
struct RouteCount {
    #[serde(flatten)]
    taken: RouteInfo,
    blocks: u64,
}

impl Report {
    pub fn new(setup: Setup, counts: Counts, elapsed: Duration) -> Self {
        let Counts {
            requests,
            references,
            misses,
            verified,
            offloads,
            loads,
            spills,
            disk_loads,
            mismatches,
        } = counts;
        let share = |blocks: u64| Share { blocks, rate: blocks as f64 / references as f64 };
        let flow = |Traffic { blocks, time, routes }| {
            let bytes = blocks * setup.scale.block_bytes;
            let routes =
                routes.into_iter().map(|(taken, blocks)| RouteCount { taken, blocks }).collect();
            Flow {
                blocks,
                bytes,
                seconds: time.as_secs_f64(),
                gb_per_s: gigabytes_per_second(bytes, time),
                routes,
            }
        };
        Self {
            requests,
            references,
            primary_hits: share(references - loads.blocks - disk_loads.blocks - misses),
            secondary_hits: share(loads.blocks),
            disk_hits: share(disk_loads.blocks),
            misses: share(misses),
            offloads: flow(offloads),
            loads: flow(loads),
            spills: flow(spills),
            disk_loads: flow(disk_loads),
            verified_blocks: verified,
            mismatches,
            seconds: elapsed.as_secs_f64(),
            setup,
        }
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.1}%", 100.0 * self.rate)
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.blocks == 0 {
            return write!(out, "nothing");
        }
        write!(out, "{} blocks, {} at {:.1} GB/s", self.blocks, size(self.bytes), self.gb_per_s)?;
        for RouteCount { taken, blocks } in &self.routes {
            let RouteInfo { strategy, method, direct_io } = taken;
            let direct = if *direct_io { ", direct" } else { "" };
            write!(out, "\n             {blocks} by {strategy} ({method}{direct})")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Setup { workload, hardware, model, scale, distinct_ids, .. } = &self.setup;
        let tier = |blocks: u32, storage| {
            format!(
                "{blocks} blocks, {} of {storage} memory",
                size(u64::from(blocks) * scale.block_bytes)
            )
        };
        writeln!(out, "workload   {workload}")?;
        writeln!(
            out,
            "           {} requests, {} block references, {distinct_ids} distinct",
            self.requests, self.references
        )?;
        writeln!(out, "hardware   {hardware}")?;
        writeln!(
            out,
            "model      {}, {} a token at 16 bits",
            model.name,
            size(model.bytes_per_token)
        )?;
        let tokens = scale.tokens_per_id;
        let block = size(scale.block_bytes);
        let basis = &self.setup.trace_tokens_per_id_basis;
        match scale.trace_tokens_per_id {
            Some(of) => {
                writeln!(
                    out,
                    "scale      {tokens} of each id's {of} tokens, so a block is {block}"
                )?;
                writeln!(out, "           {of} tokens an id: {basis}")?;
            }
            None => {
                writeln!(out, "scale      {tokens} of each id's tokens, so a block is {block}")?;
                writeln!(out, "           the tokens of an id are unknown: {basis}")?;
                writeln!(out, "           --trace-tokens-per-id gives them")?;
            }
        }
        writeln!(out, "primary    {}", tier(scale.primary_blocks, self.setup.primary_storage))?;
        writeln!(out, "secondary  {}", tier(scale.secondary_blocks, self.setup.secondary_storage))?;
        let disk = self.setup.disk_folder.as_ref();
        if let Some(folder) = disk {
            let blocks = scale.disk_blocks;
            let bytes = size(scale.disk_bytes());
            writeln!(out, "disk       {blocks} blocks, {bytes} in {folder}")?;
        }
        let disk_hits =
            if disk.is_some() { format!("{} disk, ", self.disk_hits) } else { String::new() };
        writeln!(
            out,
            "hits       {} primary, {} secondary, {disk_hits}{} missed",
            self.primary_hits, self.secondary_hits, self.misses
        )?;
        writeln!(out, "offloaded  {}", self.offloads)?;
        writeln!(out, "loaded     {}", self.loads)?;
        if disk.is_some() {
            writeln!(out, "to disk    {}", self.spills)?;
            writeln!(out, "from disk  {}", self.disk_loads)?;
        }
        let spilled = if disk.is_some() {
            format!(" and {} spilled", self.spills.blocks)
        } else {
            String::new()
        };
        writeln!(
            out,
            "verified   {} loaded{spilled} blocks by BLAKE3: {} mismatches",
            self.verified_blocks,
            self.mismatches.len()
        )?;
        if disk.is_some() && !self.mismatches.is_empty() {
            let found_by =
                |check| self.mismatches.iter().filter(|bad| bad.found_by == check).count();
            let spill = found_by(Check::Spill);
            let load = found_by(Check::DiskLoad);
            let checksum = found_by(Check::Checksum);
            writeln!(
                out,
                "             {spill} going to disk, {load} coming from it, {checksum} after loading"
            )?;
        }
        writeln!(out, "time       {:.1} s, with making and hashing the blocks", self.seconds)
    }
}
