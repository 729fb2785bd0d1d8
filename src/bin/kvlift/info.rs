//! `kvlift info`.

use crate::machine::{Gpu, Machine};
use crate::output::{self, size};
use anyhow::Result;
use serde::Serialize;
use std::{fmt, fs};

#[derive(Serialize)]
struct Report {
    version: String,
    host_threads: u32,
    available_bytes: u64,
    /// The kernel's setting for transparent huge pages.
    huge_pages: Option<String>,
    gpu: Option<Gpu>,
    gpu_unavailable: Option<String>,
    staging_lanes: u32,
    staging_bytes: u64,
}

pub fn run(machine: &Machine, json: bool) -> Result<()> {
    let settings = machine.context.info()?;
    let modes =
        fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    let report = Report {
        version: crate::api::version(),
        host_threads: settings.host_threads,
        available_bytes: machine.available_bytes,
        huge_pages: modes.split(['[', ']']).nth(1).map(str::to_owned),
        gpu: machine.gpu.clone().ok(),
        gpu_unavailable: machine.gpu.clone().err(),
        staging_lanes: settings.staging_lanes,
        staging_bytes: settings.staging_bytes,
    };
    output::print(&report, json)
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "kvlift      {}", self.version)?;
        writeln!(
            out,
            "host        {} available, {} copy threads",
            size(self.available_bytes),
            self.host_threads
        )?;
        match self.huge_pages.as_deref() {
            None => {
                writeln!(out, "huge pages  unavailable: this kernel has no transparent huge pages")?
            }
            Some("never") => {
                writeln!(out, "huge pages  unavailable: transparent huge pages are set to never")?
            }
            Some(mode) => writeln!(out, "huge pages  available ({mode})")?,
        }
        let Some(gpu) = &self.gpu else {
            writeln!(
                out,
                "GPU         none: {}",
                self.gpu_unavailable.as_deref().unwrap_or_default()
            )?;
            return writeln!(out, "storage     system; pinned and device need a GPU");
        };
        let (free, total) = (size(gpu.free_bytes), size(gpu.total_bytes));
        writeln!(out, "GPU         {gpu}, {} SMs, {free} free of {total}", gpu.multiprocessors)?;
        match gpu.numa_node {
            Some(node) => writeln!(out, "NUMA        pinned memory goes on node {node}")?,
            None => writeln!(out, "NUMA        the system names no node for this GPU")?,
        }
        let batch =
            if gpu.has_batch_copy { "available" } else { "unavailable: it needs CUDA 12.8" };
        writeln!(out, "batch copy  {batch}")?;
        writeln!(
            out,
            "staging     up to {} lanes of 2 x {}",
            self.staging_lanes,
            size(self.staging_bytes)
        )?;
        writeln!(out, "storage     system, pinned, device")
    }
}
