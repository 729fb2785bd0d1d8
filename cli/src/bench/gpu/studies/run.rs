//! Runs a study by its name.

use super::inputs::StudyInputs;
use super::table::{Table, catch_panic};
use super::{bandwidth, calls, digests, gemm, pinning};
use crate::bench::arguments::Study;
use anyhow::Result;
use std::time::Instant;

/// A failure is noted in the table.
pub fn run_study(study: Study, inputs: &StudyInputs) -> Table {
    let start = Instant::now();
    let mut table = Table::new(study, title(study));
    if let Err(error) = catch_panic(|| fill(&mut table, inputs)) {
        table.fail(error);
    }
    if !table.errors.is_empty() {
        inputs.buffers.forget();
    }
    table.seconds = start.elapsed().as_secs_f64();
    table
}

fn fill(table: &mut Table, inputs: &StudyInputs) -> Result<()> {
    table.rows = match table.study {
        Study::Models => bandwidth::models(inputs)?,
        Study::Conversion => bandwidth::conversion(inputs)?,
        Study::Duplex => bandwidth::duplex(inputs)?,
        Study::Latency => calls::latency(inputs)?,
        Study::Calls => calls::back_to_back(inputs)?,
        Study::Verified => digests::verified(inputs)?,
        Study::Checksum => digests::checksum(inputs)?,
        Study::Gemm => gemm::slowdown(inputs)?,
        Study::Pinning => pinning::allocation(inputs)?,
    };
    Ok(())
}

fn title(study: Study) -> &'static str {
    match study {
        Study::Models => "Blocks of 16 tokens, in GB/s",
        Study::Conversion => "Conversion in flight, in GB/s",
        Study::Duplex => "Both directions at once, in GB/s summed",
        Study::Latency => "One call, in microseconds",
        Study::Calls => "One block of 2 MiB a call, in GB/s",
        Study::Verified => "Transfers with digests, in GB/s",
        Study::Checksum => "Digests of device blocks, in GB/s",
        Study::Gemm => "Matrix products beside transfers",
        Study::Pinning => "Allocating pinned memory, in seconds",
    }
}
