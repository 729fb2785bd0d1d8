//! The benchmark's table.

use super::Route;
use super::file_report::FileReport;
use super::peer_report::PeerReport;
use super::studies::Table;
use crate::output::size;
use serde::Serialize;
use std::fmt;

#[derive(Serialize)]
pub struct Report {
    pub hardware: String,
    pub host_threads: u32,
    pub consecutive_cache: bool,
    pub results: Vec<Row>,
    pub files: Option<FileReport>,
    pub peers: Option<PeerReport>,
    /// Why a run of all routes has none with a peer.
    pub peers_unavailable: Option<String>,
    pub studies: Vec<Table>,
}

#[derive(Serialize)]
pub struct Row {
    pub route: Route,
    pub strategy: String,
    pub method: String,
    pub region_bytes: u64,
    pub layers: u64,
    pub blocks: u64,
    pub bytes: u64,
    pub kvlift_gb_per_s: f64,
    pub contiguous_gb_per_s: f64,
    pub share_of_contiguous: f64,
    /// Between pageable memory and the GPU, where the contiguous copy is the driver's own.
    pub times_driver_pageable: Option<f64>,
    pub loop_gb_per_s: f64,
    pub batch_gb_per_s: Option<f64>,
    pub zero_copy_gb_per_s: Option<f64>,
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = if self.consecutive_cache {
            "random ids to or from consecutive ones"
        } else {
            "random ids on both sides"
        };
        writeln!(out, "{}; {} copy threads", self.hardware, self.host_threads)?;
        writeln!(
            out,
            "Median GB/s from submit to completion, with {ids}. Every byte was checked."
        )?;
        if !self.results.is_empty() {
            self.write_table(out)?;
        }
        if self.results.iter().any(|row| row.times_driver_pageable.is_some()) {
            writeln!(out, "A share with an x is the ratio to the driver's own pageable copy.")?;
        }
        self.files.iter().try_for_each(|files| write!(out, "{files}"))?;
        self.peers.iter().try_for_each(|peers| write!(out, "{peers}"))?;
        if let Some(reason) = &self.peers_unavailable {
            writeln!(out, "\nThe peer routes are left out: {reason}.")?;
        }
        self.studies.iter().try_for_each(|table| write!(out, "{table}"))
    }
}

impl Report {
    fn write_table(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out)?;
        let mut line = |[
            route,
            region,
            moved,
            method,
            kvlift,
            share,
            contiguous,
            copy_loop,
            batch,
            zero_copy,
        ]: [&str; 10]| {
            writeln!(
                out,
                "{route:<17}{region:>9}{moved:>12}  {method:<12}{kvlift:>8}{share:>7}{contiguous:>12}{copy_loop:>8}{batch:>8}{zero_copy:>11}"
            )
        };
        line([
            "route",
            "region",
            "moved",
            "method",
            "kvlift",
            "share",
            "contiguous",
            "loop",
            "batch",
            "zero-copy",
        ])?;
        let rate = |rate: f64| format!("{rate:.1}");
        self.results.iter().try_for_each(|row| {
            line([
                &row.route.to_string(),
                &size(row.region_bytes),
                &size(row.bytes),
                &row.method,
                &rate(row.kvlift_gb_per_s),
                &match row.times_driver_pageable {
                    Some(times) => format!("{times:.2}x"),
                    None => format!("{:.0}%", 100.0 * row.share_of_contiguous),
                },
                &rate(row.contiguous_gb_per_s),
                &rate(row.loop_gb_per_s),
                &row.batch_gb_per_s.map_or("-".into(), rate),
                &row.zero_copy_gb_per_s.map_or("-".into(), rate),
            ])
        })
    }
}
