//! What BLAKE3 on the GPU costs. Every digest is compared with the CPU's.

use super::table::{Row, row};
use super::{LINK, Lab, MODEL};
use crate::WrongBytes;
use crate::bench::Route;
use crate::bench::job::{Conversion, Role};
use crate::bench::turns::{percentile, sample, time};
use crate::output::gigabytes_per_second;
use anyhow::{Result, ensure};
use kvlift::ffi::kvlift_digest;
use std::time::Instant;

fn compare(found: &[kvlift_digest], expected: &[kvlift_digest], case: &str) -> Result<()> {
    ensure!(found == expected, WrongBytes(format!("the GPU gave a wrong digest for {case}")));
    Ok(())
}

pub fn verified(lab: &Lab) -> Result<Vec<Row>> {
    let (mut rows, stream, preferences) =
        (Vec::new(), &lab.driver.stream, lab.arguments.preferences());
    let cases = [
        ("fully contiguous", Role::UpperCache, Conversion::None),
        ("layer-separate", Role::Runtime, Conversion::None),
        ("NHD and HND", Role::Runtime, Conversion::HeadOrder),
    ];
    for route in LINK {
        let rig = lab.rig(route)?;
        for (case, on_gpu, conversion) in cases {
            let job = lab.job(MODEL, conversion)?;
            let bound = rig.bind(
                &job,
                route.roles().map(|role| if role == Role::Runtime { on_gpu } else { role }),
            )?;
            let ([from, to], expected) = (bound.blocks(), rig.digests(&bound));
            let run = || {
                let mut found = vec![kvlift_digest::default(); expected.len()];
                // SAFETY: there is room for the digests, and the request is waited for at once.
                let request = unsafe {
                    from.enqueue_to(to, &preferences, stream.handle(), found.as_mut_ptr())
                }?;
                stream.synchronize().and(request.wait()).and(compare(&found, &expected, case))
            };
            let [plain, verified] = rig.rates([
                ("kvlift", &bound.copies, &|| rig.copy(&bound)),
                ("kvlift with digests", &bound.copies, &run),
            ])?;
            rows.push(row! {
                route: route, case: case, method: bound.route()?.method,
                verified_gb_per_s: verified, unverified_gb_per_s: plain, share: verified / plain,
            });
        }
    }
    Ok(rows)
}

pub fn checksum(lab: &Lab) -> Result<Vec<Row>> {
    let rig = lab.rig(Route::DeviceToDevice)?;
    let nhd = super::models()?.into_iter().map(|model| (model, "NHD", Conversion::None));
    let row = |(model, order, conversion)| {
        let job = lab.job(model, conversion)?;
        let role = if conversion == Conversion::None { Role::Runtime } else { Role::Cache };
        let (bound, start) = (rig.bind(&job, [role; 2])?, Instant::now());
        let (expected, on_cpu) = (rig.digests(&bound), start.elapsed());
        let run = || compare(&bound.blocks()[0].digests()?, &expected, model.name);
        let on_gpu = percentile(sample(lab.arguments.repeats, || time(run))?, 50);
        let [kvlift, one_core] =
            [on_gpu, on_cpu].map(|time| gigabytes_per_second(job.bytes(), time));
        Ok(
            row! { case: model.name, order: order, kvlift_gb_per_s: kvlift, one_core_gb_per_s: one_core },
        )
    };
    nhd.chain([(MODEL, "HND", Conversion::HeadOrder)]).map(row).collect()
}
