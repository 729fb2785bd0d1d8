//! The benchmark's table for routes between memories.

use crate::bench::route::Route;
use crate::output::{or_dash, size};
use serde::Serialize;
use std::fmt;

#[derive(Serialize)]
pub struct MemoryRow {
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

pub fn write_table(out: &mut fmt::Formatter<'_>, rows: &[MemoryRow]) -> fmt::Result {
    writeln!(out)?;
    write_line(
        out,
        [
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
        ],
    )?;
    let rate = |rate: f64| format!("{rate:.1}");
    for row in rows {
        let share = match row.times_driver_pageable {
            Some(times) => format!("{times:.2}x"),
            None => format!("{:.0}%", 100.0 * row.share_of_contiguous),
        };
        write_line(
            out,
            [
                &row.route.to_string(),
                &size(row.region_bytes),
                &size(row.bytes),
                &row.method,
                &rate(row.kvlift_gb_per_s),
                &share,
                &rate(row.contiguous_gb_per_s),
                &rate(row.loop_gb_per_s),
                &or_dash(row.batch_gb_per_s.map(rate)),
                &or_dash(row.zero_copy_gb_per_s.map(rate)),
            ],
        )?;
    }
    if rows.iter().any(|row| row.times_driver_pageable.is_some()) {
        writeln!(out, "A share with an x is the ratio to the driver's own pageable copy.")?;
    }
    Ok(())
}

fn write_line(out: &mut fmt::Formatter<'_>, cells: [&str; 10]) -> fmt::Result {
    let [route, region, moved, method, kvlift, share, contiguous, plain, batch, zero_copy] = cells;
    write!(out, "{route:<17}{region:>9}{moved:>12}  {method:<12}{kvlift:>8}{share:>7}")?;
    writeln!(out, "{contiguous:>12}{plain:>8}{batch:>8}{zero_copy:>11}")
}
