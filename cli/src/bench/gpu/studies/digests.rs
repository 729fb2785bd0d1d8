//! What BLAKE3 on the GPU costs. Every digest is compared with the CPU's.

use super::inputs::{LINK_ROUTES, MODEL, StudyInputs, served_models};
use super::table::{Row, row};
use crate::bench::gpu::compare::{MemoryBench, Way};
use crate::bench::job::{Conversion, PoolKind};
use crate::bench::route::Route;
use crate::bench::timing::{percentile, sample, time};
use crate::ends::Ends;
use crate::error::WrongBytes;
use crate::model::Model;
use crate::output::gigabytes_per_second;
use anyhow::{Result, ensure};
use kvlift::ffi::kvlift_digest;
use std::time::Instant;

struct Case {
    name: &'static str,
    on_gpu: PoolKind,
    conversion: Conversion,
}

const VERIFIED_CASES: [Case; 3] = [
    Case { name: "fully contiguous", on_gpu: PoolKind::UpperCache, conversion: Conversion::None },
    Case { name: "layer-separate", on_gpu: PoolKind::Runtime, conversion: Conversion::None },
    Case { name: "NHD and HND", on_gpu: PoolKind::Runtime, conversion: Conversion::HeadOrder },
];

fn compare(found: &[kvlift_digest], expected: &[kvlift_digest], case: &str) -> Result<()> {
    ensure!(found == expected, WrongBytes(format!("the GPU gave a wrong digest for {case}")));
    Ok(())
}

pub fn verified(inputs: &StudyInputs) -> Result<Vec<Row>> {
    let stream = &inputs.driver.stream;
    let preferences = inputs.arguments.preferences();
    let mut rows = Vec::new();
    for route in LINK_ROUTES {
        let bench = inputs.bench(route)?;
        for case in VERIFIED_CASES {
            let job = inputs.job(MODEL, case.conversion)?;
            let bound = bench.bind(&job, route.pool_kinds_with_runtime_as(case.on_gpu))?;
            let Ends { src, dst } = bound.blocks();
            let expected = bench.digests(&bound);
            let with_digests = || {
                let mut found = vec![kvlift_digest::default(); expected.len()];
                // SAFETY: there is room for the digests, and the request is waited for at once.
                let request = unsafe {
                    src.enqueue_to(dst, &preferences, stream.handle(), found.as_mut_ptr())
                }?;
                let synchronized = stream.synchronize();
                let ended = request.wait();
                synchronized.and(ended)?;
                compare(&found, &expected, case.name)
            };
            let [unverified, verified] = bench.rates([
                Way { name: "kvlift", copies: &bound.copies, run: &|| bench.copy(&bound) },
                Way { name: "kvlift with digests", copies: &bound.copies, run: &with_digests },
            ])?;
            rows.push(row! {
                route: route,
                case: case.name,
                method: bound.route()?.method,
                verified_gb_per_s: verified,
                unverified_gb_per_s: unverified,
                share: verified / unverified,
            });
        }
    }
    Ok(rows)
}

pub fn checksum(inputs: &StudyInputs) -> Result<Vec<Row>> {
    let bench = inputs.bench(Route::DeviceToDevice)?;
    let mut rows = Vec::new();
    for model in served_models()? {
        rows.push(checksum_row(inputs, &bench, model, Conversion::None)?);
    }
    rows.push(checksum_row(inputs, &bench, MODEL, Conversion::HeadOrder)?);
    Ok(rows)
}

fn checksum_row(
    inputs: &StudyInputs,
    bench: &MemoryBench,
    model: Model,
    conversion: Conversion,
) -> Result<Row> {
    let job = inputs.job(model, conversion)?;
    let is_hnd = conversion == Conversion::HeadOrder;
    let kind = if is_hnd { PoolKind::Cache } else { PoolKind::Runtime };
    let bound = bench.bind(&job, Ends { src: kind, dst: kind })?;
    let start = Instant::now();
    let expected = bench.digests(&bound);
    let on_cpu = start.elapsed();
    let run = || compare(&bound.blocks().src.digests()?, &expected, model.name);
    let on_gpu = percentile(sample(inputs.arguments.repeats, || time(run))?, 50);
    Ok(row! {
        case: model.name,
        order: if is_hnd { "HND" } else { "NHD" },
        kvlift_gb_per_s: gigabytes_per_second(job.bytes(), on_gpu),
        one_core_gb_per_s: gigabytes_per_second(job.bytes(), on_cpu),
    })
}
