//! Times a route between memories beside its baselines, one way after another.

use super::images::Images;
use super::job::Job;
use super::report::Row;
use super::store::{Site, Store, copy_each, one_copy};
use super::{Arguments, Route};
use crate::baseline::{Copies, Driver};
use crate::output::gigabytes_per_second;
use anyhow::Result;
use kvlift::ffi::*;
use std::time::{Duration, Instant};

/// A slow baseline stops repeating after this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// The two memories of one route.
pub struct Rig<'a> {
    route: Route,
    /// Present if the route has a GPU at either end.
    driver: Option<&'a Driver>,
    images: &'a mut Images,
    arguments: &'a Arguments,
    stores: [Store<'a>; 2],
}

impl<'a> Rig<'a> {
    pub fn new(
        route: Route,
        site: Site<'a>,
        images: &'a mut Images,
        arguments: &'a Arguments,
    ) -> Result<Self> {
        let stores = [images.store(site, route, 0)?, images.store(site, route, 1)?];
        let driver = site.driver.filter(|_| route.needs_gpu());
        Ok(Self { route, driver, images, arguments, stores })
    }

    pub fn compare(&mut self, job: &Job) -> Result<Row> {
        let (roles, driver) = (self.route.roles(), self.driver);
        // SAFETY: the rig's stores outlive these two.
        let [src, dst] = [0, 1].map(|end| unsafe { job.pool(roles[end], &self.stores[end]) });
        let (src, dst) = (src?, dst?);
        let (from, to) = (src.blocks(job.ids(roles[0])), dst.blocks(job.ids(roles[1])));
        let preferences = self.arguments.preferences();
        let taken = from.route_to(to, &preferences)?;

        let bases = self.stores.each_ref().map(|store| store.base);
        let (whole, regions) =
            (one_copy(bases[0], bases[1], job.bytes()), job.copies(roles, bases));
        // SAFETY: the rig owns every range in the two lists, and runs one copy at a time.
        let plainly = |copies| unsafe { copy_each(driver, copies) };
        let contiguous = self.measure("the contiguous copy", &whole, || plainly(&whole))?;
        let kvlift = self.measure("kvlift", &regions, || match driver {
            // SAFETY: the stream is the driver's, and is synchronised at once.
            Some(driver) => unsafe { from.enqueue_to(to, &preferences, driver.stream()) }
                .and(driver.synchronize()),
            None => from.copy_to(to, &preferences),
        })?;
        let copy_loop = self.measure("the copy loop", &regions, || plainly(&regions))?;
        let pageable = driver.is_some() && self.route.has(KVLIFT_STORAGE_SYSTEM);
        let batch = driver.filter(|driver| driver.has_batch() && !pageable).map(|driver| {
            // SAFETY: the rig owns every range in the list.
            self.measure("the batch call", &regions, || unsafe { driver.copy_batch(&regions) })
        });
        Ok(Row {
            route: self.route,
            strategy: taken.strategy,
            method: taken.method,
            region_bytes: job.region,
            layers: job.layers,
            blocks: job.blocks,
            bytes: job.bytes(),
            kvlift_gb_per_s: kvlift,
            contiguous_gb_per_s: contiguous,
            share_of_contiguous: kvlift / contiguous,
            times_driver_pageable: pageable.then_some(kvlift / contiguous),
            loop_gb_per_s: copy_loop,
            batch_gb_per_s: batch.transpose()?,
        })
    }

    /// The median rate of `run`, which must have the effect of `copies` and no other.
    fn measure(&mut self, way: &str, copies: &Copies, run: impl Fn() -> Result<()>) -> Result<f64> {
        let repeat = || {
            let (mut times, began) = (Vec::new(), Instant::now());
            while times.len() <= self.arguments.repeats as usize
                && (times.len() < 2 || began.elapsed() < PATIENCE)
            {
                let start = Instant::now();
                run()?;
                times.push(start.elapsed());
            }
            Ok(times)
        };
        let mut times =
            self.images.check((way, self.route), self.stores.each_ref(), copies, repeat)?;
        // The first run only warms up.
        let times = &mut times[1..];
        times.sort_unstable();
        Ok(gigabytes_per_second(copies.sizes.iter().sum::<usize>() as u64, times[times.len() / 2]))
    }
}
