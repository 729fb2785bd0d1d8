//! Large jobs beside one contiguous copy of as many bytes.

use super::table::{Row, row};
use super::{LINK, Lab, MODEL};
use crate::baseline::Stream;
use crate::bench::Route;
use crate::bench::job::{Conversion, Job};
use crate::bench::rig::{Bound, Rig};
use crate::model::MODELS;
use anyhow::Result;

fn beside_contiguous(rig: &Rig, case: &str, job: &Job) -> Result<Row> {
    let bound = rig.bind(job, rig.route.roles())?;
    let (contiguous, kvlift) = (rig.plain_rate(&bound.whole)?, rig.kvlift_rate(&bound)?);
    Ok(row! {
        route: rig.route, case: case, region_bytes: job.region, method: bound.route()?.method,
        kvlift_gb_per_s: kvlift, contiguous_gb_per_s: contiguous, share: kvlift / contiguous,
    })
}

pub fn models(lab: &Lab) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for route in LINK {
        let rig = lab.rig(route)?;
        for model in MODELS {
            rows.push(beside_contiguous(&rig, model.name, &lab.job(model, Conversion::None)?)?);
        }
    }
    Ok(rows)
}

pub fn conversion(lab: &Lab) -> Result<Vec<Row>> {
    let cases = [
        ("NHD and HND", Conversion::HeadOrder),
        ("half the runtime's heads", Conversion::RuntimeHeads),
        ("half the cache's heads", Conversion::CacheHeads),
    ];
    let mut rows = Vec::new();
    for route in LINK.into_iter().chain([Route::DeviceToDevice]) {
        let rig = lab.rig(route)?;
        for (case, conversion) in cases {
            rows.push(beside_contiguous(&rig, case, &lab.job(MODEL, conversion)?)?);
        }
    }
    Ok(rows)
}

pub fn duplex(lab: &Lab) -> Result<Vec<Row>> {
    let (job, streams) = (lab.job(MODEL, Conversion::None)?, [Stream::new()?, Stream::new()?]);
    let rigs = [lab.rig(LINK[0])?, lab.rig(LINK[1])?];
    let bound = [rigs[0].bind(&job, LINK[0].roles())?, rigs[1].bind(&job, LINK[1].roles())?];
    let rate = |way, [down, up]: [_; 2], enqueue: &dyn Fn(&Bound, &Stream) -> Result<()>| {
        let run = || {
            let queued = enqueue(&bound[0], &streams[0]).and(enqueue(&bound[1], &streams[1]));
            streams[0].synchronize().and(streams[1].synchronize()).and(queued)
        };
        rigs[0].check(way, down, || rigs[1].rate(way, up, run)).map(|each| 2.0 * each)
    };
    // SAFETY: each rig owns its ranges, and `rate` waits for both streams.
    let (contiguous, kvlift) = unsafe {
        (
            rate("plain copying", bound.each_ref().map(|end| &end.whole), &|end, stream| {
                stream.copy_each(&end.whole)
            })?,
            rate("kvlift", bound.each_ref().map(|end| &end.copies), &|end, stream| {
                end.enqueue(stream).map(drop)
            })?,
        )
    };
    Ok(vec![
        row! { case: MODEL.name, kvlift_gb_per_s: kvlift, contiguous_gb_per_s: contiguous, share: kvlift / contiguous },
    ])
}
