//! The benchmark's tables for files and for staging.

use crate::api::RouteInfo;
use crate::bench::route::Route;
use crate::output::{or_dash, size};
use serde::Serialize;
use std::collections::BTreeSet;
use std::fmt;

#[derive(Serialize)]
pub struct FileReport {
    pub folder: String,
    pub results: Vec<FileRow>,
    pub staging: Vec<StagingRow>,
}

#[derive(Serialize)]
pub struct FileRow {
    pub route: Route,
    #[serde(flatten)]
    pub taken: RouteInfo,
    pub region_bytes: u64,
    pub layers: u64,
    pub blocks: u64,
    pub block_bytes: u64,
    pub bytes: u64,
    pub kvlift_gb_per_s: f64,
    pub fio_gb_per_s: Option<f64>,
    pub share_of_fio: Option<f64>,
    pub fio_io_bytes: Option<u64>,
    pub fio_depth: Option<u64>,
    /// Why there is no figure, on a route that fio has a match for.
    pub fio_unavailable: Option<String>,
    pub pinned_gb_per_s: Option<f64>,
    pub share_of_pinned: Option<f64>,
    pub loop_gb_per_s: Option<f64>,
}

#[derive(Serialize)]
pub struct StagingRow {
    pub route: Route,
    pub small: Peak,
    pub large: Peak,
}

#[derive(Serialize)]
pub struct Peak {
    pub request_bytes: u64,
    pub host_staging_bytes: u64,
}

impl fmt::Display for FileReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "\nFiles in {}. The share is of fio, or for the GPU of pinned.\n",
            self.folder
        )?;
        write_line(
            out,
            [
                "route", "block", "moved", "method", "I/O", "kvlift", "share", "fio", "pinned",
                "loop",
            ],
        )?;
        let rate = |rate: Option<f64>| or_dash(rate.map(|rate| format!("{rate:.2}")));
        for row in &self.results {
            let share = row.share_of_fio.or(row.share_of_pinned);
            write_line(
                out,
                [
                    &row.route.to_string(),
                    &size(row.block_bytes),
                    &size(row.bytes),
                    &row.taken.method,
                    if row.taken.direct_io { "direct" } else { "buffered" },
                    &rate(Some(row.kvlift_gb_per_s)),
                    &or_dash(share.map(|share| format!("{:.0}%", 100.0 * share))),
                    &rate(row.fio_gb_per_s),
                    &rate(row.pinned_gb_per_s),
                    &rate(row.loop_gb_per_s),
                ],
            )?;
        }
        let reasons: BTreeSet<_> =
            self.results.iter().flat_map(|row| &row.fio_unavailable).collect();
        for reason in reasons {
            writeln!(out, "No figure for fio: {reason}.")?;
        }

        if !self.staging.is_empty() {
            writeln!(out, "\nPeak staging in host memory, each request in a new context.\n")?;
        }
        for StagingRow { route, small, large } in &self.staging {
            writeln!(out, "{route:<17}{small}, {large}")?;
        }
        Ok(())
    }
}

fn write_line(out: &mut fmt::Formatter<'_>, cells: [&str; 10]) -> fmt::Result {
    let [route, block, moved, method, io, kvlift, share, fio, pinned, plain] = cells;
    write!(out, "{route:<15}{block:>11}{moved:>12}  {method:<12}{io:<8}")?;
    writeln!(out, "{kvlift:>8}{share:>8}{fio:>8}{pinned:>8}{plain:>8}")
}

impl fmt::Display for Peak {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} to move {}", size(self.host_staging_bytes), size(self.request_bytes))
    }
}
