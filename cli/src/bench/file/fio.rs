//! Runs the `fio` program on a file, with the I/O size and the queue depth that kvlift uses.
//!
//! kvlift is timed warm, on huge pages, and submits in batches, so fio gets all three. Without them
//! it is several times slower on a virtual disk, and would flatter kvlift.

use crate::bench::job::{Job, POOL_PER_JOB};
use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use std::fs::File;
use std::io::ErrorKind;
use std::process::Command;

/// fio is given the limits that the library keeps to: the size of one read or write, and the number
/// and total size of those in flight.
const LARGEST_OP: u64 = 2 << 20;
const DEPTH: u64 = 64;
const BYTES_IN_FLIGHT: u64 = 32 << 20;

pub struct Fio {
    pub io_bytes: u64,
    pub depth: u64,
    bytes: u64,
    writes: bool,
    direct: bool,
}

impl Fio {
    pub fn for_job(job: &Job, writes: bool, direct: bool) -> Self {
        let io_bytes = job.block_bytes().min(LARGEST_OP);
        let depth = BYTES_IN_FLIGHT.div_ceil(io_bytes).min(DEPTH);
        Self { io_bytes, depth, bytes: job.bytes(), writes, direct }
    }

    /// Moves the job's bytes at random offsets of its pool, over and over for a fixed time. The GB/s
    /// are by fio's own clock.
    pub fn run(&self, file: &File) -> Result<f64> {
        let direction = if self.writes { "write" } else { "read" };
        // The file has no name, so fio gets it as standard input.
        let output = Command::new("fio")
            .args(["--output-format=json", "--name=kvlift", "--filename=/proc/self/fd/0"])
            .args(["--ioengine=io_uring", "--thread", "--allow_file_create=0", "--invalidate=0"])
            .args(["--time_based", "--ramp_time=200ms", "--runtime=400ms"])
            .env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
            .arg(format!("--rw=rand{direction}"))
            .arg(format!("--direct={}", u8::from(self.direct)))
            .arg(format!("--bs={}", self.io_bytes))
            .arg(format!("--iodepth={}", self.depth))
            .arg(format!("--iodepth_batch_submit={}", self.depth))
            .arg(format!("--iodepth_batch_complete_max={}", self.depth))
            .arg(format!("--size={}", POOL_PER_JOB * self.bytes))
            .arg(format!("--io_size={}", self.bytes))
            .stdin(file.try_clone()?)
            .output()
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => anyhow!("fio is not on PATH"),
                _ => anyhow!("fio could not start: {error}"),
            })?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        // Notices may come before the JSON.
        let (notices, json) = stdout.split_at(stdout.find('{').unwrap_or(stdout.len()));
        let reason = stderr.lines().chain(notices.lines()).next().unwrap_or("it gave no reason");
        ensure!(output.status.success(), "fio failed ({}): {reason}", output.status);

        let report: Value = serde_json::from_str(json).context("fio's report is not JSON")?;
        let rate = report["jobs"][0][direction]["bw_bytes"].as_u64().filter(|rate| *rate > 0);
        let rate = rate.context("fio reports no rate")?;
        Ok(rate as f64 / 1e9)
    }
}
