//! Times one way of copying, and checks every byte of the destination afterwards.

use super::job::{Job, POOL_PER_JOB};
use super::report::Row;
use super::{Arguments, Route};
use crate::WrongBytes;
use crate::api::{Context, Memory};
use crate::baseline::{Copies, Driver};
use crate::output::gigabytes_per_second;
use anyhow::{Result, bail};
use kvlift::ffi::*;
use std::ptr;
use std::time::{Duration, Instant};

const POISON: u8 = 0xa5;
/// A slow baseline stops repeating after this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// Host images of a pool, shared by every route.
pub struct Images {
    source: Vec<u8>,
    expected: Vec<u8>,
    found: Vec<u8>,
}

impl Images {
    /// The three images, and two pools.
    pub const HOST_POOLS: u64 = 5;

    pub fn new(job_bytes: u64) -> Self {
        let mut source = vec![0; (POOL_PER_JOB * job_bytes) as usize];
        fastrand::Rng::with_seed(3).fill(&mut source);
        Self { expected: source.clone(), found: source.clone(), source }
    }
}

/// The two memories of one route.
pub struct Rig<'a> {
    route: Route,
    context: &'a Context,
    /// Present if the route has a GPU at either end.
    driver: Option<&'a Driver>,
    images: &'a mut Images,
    arguments: &'a Arguments,
    bases: [u64; 2],
    _memories: [Memory; 2],
}

fn one_copy(from: u64, to: u64, size: u64) -> Copies {
    let mut copies = Copies::default();
    copies.push(from, to, size);
    copies
}

/// Copies with one driver call or one `memcpy` each. The ranges are a rig's memories and images.
fn copy_each(driver: Option<&Driver>, copies: &Copies) -> Result<()> {
    // SAFETY: a rig owns every range that it lists, and runs one copy at a time.
    unsafe {
        let Some(driver) = driver else {
            copies.iter().for_each(|(from, to, size)| {
                ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, size)
            });
            return Ok(());
        };
        driver.copy_each(copies)
    }
}

impl<'a> Rig<'a> {
    pub fn new(
        route: Route,
        context: &'a Context,
        driver: Option<&'a Driver>,
        images: &'a mut Images,
        arguments: &'a Arguments,
    ) -> Result<Self> {
        let ([src, dst], size) = (route.storages(), images.source.len());
        let memories = [context.allocate(src, size)?, context.allocate(dst, size)?];
        let (bases, driver) = (
            [memories[0].address()?, memories[1].address()?],
            driver.filter(|_| route.needs_gpu()),
        );
        copy_each(driver, &one_copy(images.source.as_ptr() as u64, bases[0], size as u64))?;
        Ok(Self { route, context, driver, images, arguments, bases, _memories: memories })
    }

    pub fn compare(&mut self, job: &Job) -> Result<Row> {
        let (roles, storages, driver) = (self.route.roles(), self.route.storages(), self.driver);
        // SAFETY: each memory holds a pool of the largest job, and outlives these two.
        let [src, dst] = [0, 1].map(|end| unsafe {
            job.pool(self.context, roles[end], storages[end], self.bases[end])
        });
        let (src, dst) = (src?, dst?);
        let (from, to) = (src.blocks(job.ids(roles[0])), dst.blocks(job.ids(roles[1])));
        let preferences =
            kvlift_preferences { gpu_method: self.arguments.method as i32, ..Default::default() };
        let (strategy, method) = from.route_to(to, &preferences)?;

        let whole = one_copy(self.bases[0], self.bases[1], job.bytes());
        let contiguous =
            self.measure("the contiguous copy", &whole, || copy_each(driver, &whole))?;
        let regions = job.copies(roles, self.bases);
        let kvlift = self.measure("kvlift", &regions, || match driver {
            // SAFETY: the stream is the driver's, and is synchronised at once.
            Some(driver) => unsafe { from.enqueue_to(to, &preferences, driver.stream()) }
                .and(driver.synchronize()),
            None => from.copy_to(to, &preferences),
        })?;
        let copy_loop = self.measure("the copy loop", &regions, || copy_each(driver, &regions))?;
        let batcher = driver
            .filter(|driver| driver.has_batch() && !storages.contains(&KVLIFT_STORAGE_SYSTEM));
        let batch = batcher.map(|driver| {
            // SAFETY: the rig owns every range in the list.
            self.measure("the batch call", &regions, || unsafe { driver.copy_batch(&regions) })
        });
        Ok(Row {
            route: self.route,
            strategy,
            method,
            region_bytes: job.region,
            layers: job.layers,
            blocks: job.blocks,
            bytes: job.bytes(),
            kvlift_gb_per_s: kvlift,
            contiguous_gb_per_s: contiguous,
            share_of_contiguous: kvlift / contiguous,
            loop_gb_per_s: copy_loop,
            batch_gb_per_s: batch.transpose()?,
        })
    }

    /// The median rate of `run`, which must have the effect of `copies` and no other.
    fn measure(&mut self, way: &str, copies: &Copies, run: impl Fn() -> Result<()>) -> Result<f64> {
        let Images { source, expected, found } = &mut *self.images;
        let ([src, dst], size) = (self.bases, found.len() as u64);
        expected.fill(POISON);
        copy_each(self.driver, &one_copy(expected.as_ptr() as u64, dst, size))?;

        let (mut times, began) = (Vec::new(), Instant::now());
        while times.len() <= self.arguments.repeats as usize
            && (times.len() < 2 || began.elapsed() < PATIENCE)
        {
            let start = Instant::now();
            run()?;
            times.push(start.elapsed());
        }

        for (from, to, size) in copies.iter() {
            expected[(to - dst) as usize..][..size]
                .copy_from_slice(&source[(from - src) as usize..][..size]);
        }
        copy_each(self.driver, &one_copy(dst, found.as_mut_ptr() as u64, size))?;
        if found != expected {
            let offset = found
                .iter()
                .zip(expected)
                .take_while(|(found, expected)| found == expected)
                .count();
            bail!(WrongBytes(format!(
                "{way} left a wrong byte at offset {offset} on route {}",
                self.route
            )));
        }
        // The first run only warms up.
        let times = &mut times[1..];
        times.sort_unstable();
        Ok(gigabytes_per_second(copies.sizes.iter().sum::<usize>() as u64, times[times.len() / 2]))
    }
}
