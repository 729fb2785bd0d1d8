//! Runs a study by its name.

use super::inputs::StudyInputs;
use super::table::{Table, catch_panic};
use super::{
    bandwidth, calls, chunks, digests, gemm, layer_wise, one_layer, pinning, slowdown, spans,
    tokens, within_gpu,
};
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

/// A study that is given the table adds each case as it ends, so that one that fails loses no other.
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
        Study::Slowdown => return slowdown::every_path(inputs, table),
        Study::OneLayer => return one_layer::submit(inputs, table),
        Study::Tokens => return tokens::gather(inputs, table),
        Study::Chunks => return chunks::across_link(inputs, table),
        Study::Spans => return spans::across_link(inputs, table),
        Study::WithinGpu => within_gpu::small_regions(inputs)?,
        Study::LayerWise => return layer_wise::load(inputs, table),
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
        Study::Slowdown => {
            "Decode-sized products beside each kind of transfer, with its GB/s meanwhile"
        }
        Study::OneLayer => "Submitting the load of one layer, in microseconds",
        Study::Tokens => "Loading 2,048 scattered tokens of 656 bytes, in microseconds",
        Study::Chunks => "Host chunks of 256 tokens, in microseconds and GB/s",
        Study::Spans => "Spans that are scattered at both ends, in microseconds a call and GB/s",
        Study::WithinGpu => "Regions of 1 KiB within the GPU, in microseconds and GB/s",
        Study::LayerWise => "A load that a stream follows layer by layer, in microseconds and GB/s",
        Study::Pinning => "Allocating pinned memory, in seconds",
    }
}
