//! Large jobs beside one contiguous copy of as many bytes.

use super::table::{Row, row};
use super::{LINK, Lab, MODEL};
use crate::baseline::Stream;
use crate::bench::Route;
use crate::bench::job::{Conversion, Job};
use crate::bench::rig::{Bound, Rig, Run};
use anyhow::Result;

fn beside_contiguous(rig: &Rig, case: &str, job: &Job) -> Result<Row> {
    let bound = rig.bind(job, rig.route.roles())?;
    let [contiguous, kvlift] = rig.beside_contiguous(&bound, &|| rig.copy(&bound))?;
    Ok(row! {
        route: rig.route, case: case, region_bytes: job.region, method: bound.route()?.method,
        kvlift_gb_per_s: kvlift, contiguous_gb_per_s: contiguous, share: kvlift / contiguous,
    })
}

pub fn models(lab: &Lab) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for route in LINK {
        let rig = lab.rig(route)?;
        for model in super::models()? {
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
    let both = |enqueue: fn(&Bound, &Stream) -> Result<()>| {
        let queued = enqueue(&bound[0], &streams[0]).and(enqueue(&bound[1], &streams[1]));
        streams[0].synchronize().and(streams[1].synchronize()).and(queued)
    };
    // SAFETY: each rig owns its ranges, and `both` waits for the streams.
    let plainly = || both(|end, stream| unsafe { stream.copy_each(&end.whole) });
    // SAFETY: as above.
    let by_kvlift = || both(|end, stream| unsafe { end.enqueue(stream) }.map(drop));
    rigs[0].check("the contiguous copy", &bound[0].whole, plainly)?;
    rigs[0].check("kvlift", &bound[0].copies, by_kvlift)?;
    let ways: [(_, _, Run); 2] = [
        ("the contiguous copy", &bound[1].whole, &plainly),
        ("kvlift", &bound[1].copies, &by_kvlift),
    ];
    let [contiguous, kvlift] = rigs[1].rates(ways)?.map(|each| 2.0 * each);
    Ok(vec![
        row! { case: MODEL.name, kvlift_gb_per_s: kvlift, contiguous_gb_per_s: contiguous, share: kvlift / contiguous },
    ])
}
