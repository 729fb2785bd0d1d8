//! How long a server waits for its host tier at start-up.

use super::table::{Row, row};
use super::{Lab, MODEL};
use crate::api::Layout;
use anyhow::Result;
use kvlift::ffi::*;
use std::time::Instant;

const POOL_PER_SIZE: u64 = 16;

pub fn allocation(lab: &Lab) -> Result<Vec<Row>> {
    let blocks =
        (lab.arguments.size.saturating_mul(POOL_PER_SIZE) / MODEL.shape.bytes_per_token()).max(1);
    let bytes = blocks * MODEL.shape.bytes_per_token();
    lab.machine.check_host_fits(bytes, "--size, in the pinning study,")?;
    let layout =
        Layout::new(&MODEL.shape.config(KVLIFT_LAYOUT_FULLY_CONTIGUOUS, blocks.try_into()?, 1))?;
    let start = Instant::now();
    let (pool, kvlift) =
        (lab.site.context.allocate_pool(&layout, KVLIFT_STORAGE_PINNED)?, start.elapsed());
    drop(pool);
    let driver = lab.driver.time_host_alloc(bytes)?;
    Ok(vec![row! {
        bytes: bytes, kvlift_s: kvlift.as_secs_f64(), driver_s: driver.as_secs_f64(),
        times_faster: driver.div_duration_f64(kvlift),
    }])
}
