//! How much transfers slow a model, and the model them.

use super::table::{Row, row};
use super::{LINK, Lab, MODEL};
use crate::baseline::{Blas, Gemms};
use crate::bench::job::Conversion;
use crate::bench::rig::{Run, zero_copy};
use crate::bench::turns::{percentile, repeat};
use crate::output::gigabytes_per_second;
use anyhow::Result;
use std::thread;
use std::time::{Duration, Instant};

/// Each with its tokens a product, and as many products as take an H100 about 50 ms.
const LOADS: [(&str, i32, u64); 2] = [("decode", 32, 1100), ("prefill", 4096, 64)];
const ROUNDS: u32 = 5;
/// A way that drags out a small part of a load for this long gets only that part.
const TRIALS_PER_LOAD: u64 = 16;
const LONG_TRIAL: Duration = Duration::from_millis(25);

/// Repeats `run` for as long as `load` lasts. Gives the load's time, and the mean time of a run within it.
fn beside(load: impl FnOnce() -> Result<Duration> + Send, run: Run) -> Result<[Duration; 2]> {
    thread::scope(|scope| {
        let (load, start, mut ends) = (scope.spawn(load), Instant::now(), Vec::new());
        while ends.is_empty() || !load.is_finished() {
            ends.push(run().map(|()| start.elapsed())?);
        }
        // The last run had the GPU to itself for a part of its time.
        let within = (ends.len() - 1).max(1);
        Ok([load.join().expect("the load does not panic")?, ends[within - 1] / within as u32])
    })
}

pub fn slowdown(lab: &Lab) -> Result<Vec<Row>> {
    let mut gemms = match Blas::load() {
        Ok(blas) => Gemms::new(lab.driver, &blas)?,
        Err(reason) => return Ok(vec![row! { unavailable: reason.to_string() }]),
    };
    let (job, rounds, mut rows) =
        (lab.job(MODEL, Conversion::None)?, ROUNDS.min(lab.arguments.repeats), Vec::new());
    for route in LINK {
        let rig = lab.rig(route)?;
        let bound = rig.bind(&job, route.roles())?;
        let ways: [(_, _, Run); 3] = [
            ("kvlift", &bound.copies, &|| bound.run(&lab.driver.stream)),
            ("one contiguous copy", &bound.whole, &|| rig.copy_plainly(&bound.whole)),
            ("zero-copy kernel", &bound.copies, &zero_copy(lab.driver, &bound)?),
        ];
        let [link] = rig.rates([ways[1]])?;
        for (load, tokens, count) in LOADS {
            gemms.time(tokens, count)?;
            for (way, copies, run) in ways {
                let [trial, _] = beside(|| gemms.time(tokens, count / TRIALS_PER_LOAD), run)?;
                let count = if trial > LONG_TRIAL { count / TRIALS_PER_LOAD } else { count };
                // Each round times the load alone too, since the GPU's clock drifts as it warms.
                let round = || {
                    let alone = gemms.time(tokens, count)?;
                    let [loaded, each] = beside(|| gemms.time(tokens, count), run)?;
                    Ok((loaded.div_duration_f64(alone), gigabytes_per_second(job.bytes(), each)))
                };
                let (slowdowns, rates): (Vec<_>, Vec<_>) =
                    rig.check(way, copies, || repeat(rounds, round))?.into_iter().unzip();
                let rate = percentile(rates, 50);
                rows.push(row! {
                    route: route, load: load, way: way, slowdown: percentile(slowdowns, 50),
                    rate_gb_per_s: rate, share_of_link: rate / link,
                });
            }
        }
    }
    Ok(rows)
}
