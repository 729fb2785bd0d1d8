//! What each call costs.

use super::table::{Row, row};
use super::{LINK, Lab, MODEL};
use crate::bench::job::{Conversion, Job, Role};
use crate::bench::turns::{percentile, sample, time};
use anyhow::Result;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// Samples of a small job, for each of `--repeats`. A large one gets fewer.
const SAMPLES: u32 = 100;
const MANY_BLOCKS: u64 = 1024;

fn microseconds(times: impl IntoIterator<Item = Duration>, percent: usize) -> f64 {
    percentile(times, percent).as_secs_f64() * 1e6
}

pub fn latency(lab: &Lab) -> Result<Vec<Row>> {
    let (size, stream) = (lab.arguments.size, &lab.driver.stream);
    let many = |consecutive| Job::new(size, (size / MANY_BLOCKS / 64).max(1), 32, consecutive);
    let cases = [
        ("2 regions", Job::new(size.min(64 << 10), 32 << 10, 1, false)?, SAMPLES),
        ("64 regions", Job::of_model(size.min(2 << 20), MODEL, Conversion::None, false)?, SAMPLES),
        ("consecutive on the host", many(true)?, 2),
        ("random on the host", many(false)?, 2),
    ];
    let mut rows = Vec::new();
    for route in LINK {
        let rig = lab.rig(route)?;
        for (case, job, samples) in &cases {
            let (bound, count) =
                (rig.bind(job, route.roles())?, samples.saturating_mul(lab.arguments.repeats));
            let plainly = || time(|| rig.copy_plainly(&bound.whole));
            let plain = rig.check("plain copying", &bound.whole, || sample(count, plainly))?;
            let run = || {
                let start = Instant::now();
                // SAFETY: the request and the stream are waited for at once.
                let (request, submitted) = (unsafe { bound.enqueue(stream) }?, start.elapsed());
                let ended = request.wait().map(|()| (submitted, start.elapsed()));
                stream.synchronize().and(ended)
            };
            let (submit, whole): (Vec<_>, Vec<_>) =
                rig.check("kvlift", &bound.copies, || sample(count, run))?.into_iter().unzip();
            rows.push(row! {
                route: route, blocks: job.blocks, bytes: job.bytes(), case: case, method: bound.route()?.method,
                submit_p50_us: microseconds(submit.clone(), 50), submit_p99_us: microseconds(submit, 99),
                kvlift_p50_us: microseconds(whole.clone(), 50), kvlift_p99_us: microseconds(whole, 99),
                one_copy_p50_us: microseconds(plain.clone(), 50), one_copy_p99_us: microseconds(plain, 99),
            });
        }
    }
    Ok(rows)
}

pub fn back_to_back(lab: &Lab) -> Result<Vec<Row>> {
    let (job, stream) = (lab.job(MODEL, Conversion::None)?, &lab.driver.stream);
    let (mut rows, preferences) = (Vec::new(), lab.arguments.preferences());
    for route in LINK {
        let rig = lab.rig(route)?;
        for (case, on_gpu) in
            [("fully contiguous", Role::UpperCache), ("layer-separate", Role::Runtime)]
        {
            let bound = rig.bind(
                &job,
                route.roles().map(|role| if role == Role::Runtime { on_gpu } else { role }),
            )?;
            let block = |entry| bound.blocks().map(|blocks| blocks.only(entry));
            let enqueue = |entry| {
                let [from, to] = block(entry);
                // SAFETY: `run` waits for the stream.
                unsafe { from.enqueue_to(to, &preferences, stream.handle(), null_mut()) }.map(drop)
            };
            let run = || (0..job.blocks as usize).try_for_each(enqueue).and(stream.synchronize());
            let [link, kvlift] = rig.beside_contiguous(&bound, &run)?;
            let [from, to] = block(0);
            rows.push(row! {
                route: route, case: case, method: from.route_to(to, &preferences)?.method,
                kvlift_gb_per_s: kvlift, contiguous_gb_per_s: link, share: kvlift / link,
            });
        }
    }
    Ok(rows)
}
