//! `kvlift info`.

use crate::api::{Context, Layout, Logged, Pool};
use crate::machine::{Gpu, Machine, why_no_nixl};
use crate::output::{self, size};
use crate::scratch::Folder;
use anyhow::Result;
use kvlift::ffi::*;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

#[derive(clap::Args)]
pub struct Arguments {
    /// The folder in which to try file I/O [default: the one for temporary files]
    #[arg(long, value_name = "DIR")]
    disk: Option<PathBuf>,
}

#[derive(Serialize)]
struct Report {
    version: String,
    host_threads: u32,
    available_bytes: u64,
    /// The kernel's setting for transparent huge pages.
    huge_pages: Option<String>,
    gpu: Option<Gpu>,
    gpu_unavailable: Option<String>,
    nixl_unavailable: Option<String>,
    staging_lanes: u32,
    staging_slot_bytes: u64,
    disk: Option<Disk>,
    /// Why the folder for temporary files could not be tried.
    disk_unknown: Option<String>,
}

#[derive(Serialize)]
struct Disk {
    folder: String,
    free_bytes: u64,
    direct_io: bool,
    method: String,
    io_uring_unavailable: Option<String>,
}

impl Disk {
    /// Asks how a page would go to a file. A context warns of a missing io_uring at its first use.
    fn probe(context: &Context, path: &Path) -> Result<Self> {
        const PAGE: u32 = 4096;
        let layout = Layout::new(&kvlift_layout_config {
            num_blocks: 1,
            num_layers: 1,
            outer_dim: 1,
            page_size: 1,
            inner_dim: PAGE,
            dtype_width_bytes: 1,
            alignment: PAGE,
            ..Default::default()
        })?;
        let folder = Folder::for_disk(path)?;
        folder.check_fits(&[PAGE.into()], "trying a file takes")?;
        let Logged { value: route, warnings } = context.with_warnings(|| {
            let scratch = folder.create(PAGE.into())?;
            let file =
                Pool::new(&layout, &[context.register_file(&scratch.file, 0, PAGE.into())?])?;
            let memory = context.allocate_pool(&layout, KVLIFT_STORAGE_SYSTEM)?;
            memory.blocks(&[0]).route_to(file.blocks(&[0]), &Default::default())
        })?;
        Ok(Self {
            folder: path.display().to_string(),
            free_bytes: folder.free_bytes,
            direct_io: route.direct_io,
            method: route.method,
            io_uring_unavailable: warnings.into_iter().find(|warning| warning.contains("io_uring")),
        })
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { folder, method, .. } = self;
        writeln!(
            out,
            "io_uring    {}",
            self.io_uring_unavailable.as_deref().unwrap_or("available")
        )?;
        let io = if self.direct_io { "direct I/O" } else { "no direct I/O there, so buffered" };
        writeln!(out, "files       {} free in {folder}; {io} by {method}", size(self.free_bytes))
    }
}

pub fn run(arguments: &Arguments, machine: &Machine, json: bool) -> Result<()> {
    let disk = match &arguments.disk {
        Some(path) => Ok(Disk::probe(&machine.context, path)?),
        None => Disk::probe(&machine.context, &env::temp_dir()).map_err(|error| {
            format!("could not try {}: {}", env::temp_dir().display(), error.root_cause())
        }),
    };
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
        nixl_unavailable: why_no_nixl(),
        staging_lanes: settings.staging_lanes,
        staging_slot_bytes: settings.staging_slot_bytes,
        disk_unknown: disk.as_ref().err().cloned(),
        disk: disk.ok(),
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
        if let Some(disk) = &self.disk {
            write!(out, "{disk}")?;
        }
        if let Some(reason) = &self.disk_unknown {
            writeln!(out, "io_uring    unknown: {reason}; name a folder with --disk")?;
        }
        let lanes = self.staging_lanes;
        let slot = size(self.staging_slot_bytes);
        writeln!(out, "staging     up to {lanes} lanes of a kind, each made on first need")?;
        writeln!(out, "            a lane is 4 x {slot}")?;
        match &self.nixl_unavailable {
            Some(reason) => writeln!(out, "peers       on this machine only: {reason}")?,
            None => writeln!(out, "peers       available: NIXL loads")?,
        }
        let Some(gpu) = &self.gpu else {
            writeln!(
                out,
                "GPU         none: {}",
                self.gpu_unavailable.as_deref().unwrap_or_default()
            )?;
            return writeln!(out, "storage     system, file, remote; pinned and device need a GPU");
        };
        let free = size(gpu.free_bytes);
        let total = size(gpu.total_bytes);
        writeln!(out, "GPU         {gpu}, {} SMs, {free} free of {total}", gpu.multiprocessors)?;
        match gpu.numa_node {
            Some(node) => writeln!(out, "NUMA        pinned memory goes on node {node}")?,
            None => writeln!(out, "NUMA        the system names no node for this GPU")?,
        }
        let batch =
            if gpu.has_batch_copy { "available" } else { "unavailable: it needs CUDA 12.8" };
        writeln!(out, "batch copy  {batch}")?;
        writeln!(out, "storage     system, pinned, device, file, remote")
    }
}
