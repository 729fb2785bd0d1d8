//! Times a route between memories beside its baselines, one way after another.

use super::images::Images;
use super::job::{Job, Role};
use super::report::Row;
use super::store::{Site, Store, copy_each, one_copy};
use super::{Arguments, Route};
use crate::api::{self, Blocks, Pool, Request};
use crate::baseline::{Copies, Driver, Stream, ZeroCopy};
use crate::output::gigabytes_per_second;
use anyhow::Result;
use kvlift::ffi::*;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

/// A slow way stops repeating after this long.
const PATIENCE: Duration = Duration::from_secs(1);

/// The two memories of one route.
pub struct Rig<'a> {
    pub route: Route,
    /// Present if the route has a GPU at either end.
    driver: Option<&'a Driver>,
    images: &'a Images,
    arguments: &'a Arguments,
    stores: [Store<'a>; 2],
}

/// A job's pools in a rig's memories.
pub struct Bound<'a> {
    pub job: &'a Job,
    /// What the job comes to, worked out without kvlift.
    pub copies: Copies,
    /// As many bytes in one piece.
    pub whole: Copies,
    roles: [Role; 2],
    pools: [Pool; 2],
    heads: [kvlift_range; 2],
    preferences: kvlift_preferences,
}

impl Bound<'_> {
    pub fn blocks(&self) -> [Blocks<'_>; 2] {
        [0, 1].map(|end| {
            self.pools[end].blocks(self.job.ids(self.roles[end])).heads(&self.heads[end])
        })
    }

    pub fn route(&self) -> Result<api::Route> {
        let [from, to] = self.blocks();
        from.route_to(to, &self.preferences)
    }

    /// # Safety
    /// The stream is synchronised before the rig's memories are used otherwise.
    pub unsafe fn enqueue(&self, stream: &Stream) -> Result<Request> {
        let [from, to] = self.blocks();
        // SAFETY: the stream is live, and the caller waits for it.
        unsafe { from.enqueue_to(to, &self.preferences, stream.handle(), null_mut()) }
    }

    pub fn run(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is synchronised at once.
        let request = unsafe { self.enqueue(stream) }?;
        stream.synchronize().and(request.wait())
    }
}

impl<'a> Rig<'a> {
    pub fn new(
        route: Route,
        site: Site<'a>,
        images: &'a Images,
        arguments: &'a Arguments,
    ) -> Result<Self> {
        let stores = [images.store(site, route, 0)?, images.store(site, route, 1)?];
        let driver = site.driver.filter(|_| route.needs_gpu());
        Ok(Self { route, driver, images, arguments, stores })
    }

    pub fn bind<'b>(&'b self, job: &'b Job, roles: [Role; 2]) -> Result<Bound<'b>> {
        // SAFETY: the result borrows the stores.
        let [src, dst] = [0, 1].map(|end| unsafe { job.pool(roles[end], &self.stores[end]) });
        let bases = self.stores.each_ref().map(|store| store.base);
        Ok(Bound {
            job,
            copies: job.copies(roles, bases),
            whole: one_copy(bases[0], bases[1], job.bytes()),
            roles,
            pools: [src?, dst?],
            heads: roles.map(|role| job.heads(role)),
            preferences: self.arguments.preferences(),
        })
    }

    pub fn compare(&self, job: &Job) -> Result<Row> {
        let bound = self.bind(job, self.route.roles())?;
        let (taken, regions) = (bound.route()?, &bound.copies);
        let (contiguous, kvlift) = (self.plain_rate(&bound.whole)?, self.kvlift_rate(&bound)?);
        let pageable = self.driver.is_some() && self.route.has(KVLIFT_STORAGE_SYSTEM);
        let driver = self.driver.filter(|_| !pageable);
        let batch = driver.filter(|driver| driver.has_batch()).map(|driver| {
            // SAFETY: the rig owns every range in the list, and waits.
            let run = || unsafe { driver.copy_batch(regions) }.and(driver.stream.synchronize());
            self.rate("the batch call", regions, run)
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
            loop_gb_per_s: self.plain_rate(regions)?,
            batch_gb_per_s: batch.transpose()?,
            zero_copy_gb_per_s: driver
                .map(|driver| {
                    self.rate("the zero-copy kernel", regions, zero_copy(driver, &bound)?)
                })
                .transpose()?,
        })
    }

    pub fn kvlift_rate(&self, bound: &Bound) -> Result<f64> {
        let [from, to] = bound.blocks();
        self.rate("kvlift", &bound.copies, || match self.driver {
            Some(driver) => bound.run(&driver.stream),
            None => from.copy_to(to, &bound.preferences),
        })
    }

    /// `copies` is one of a `Bound`'s lists.
    pub fn plain_rate(&self, copies: &Copies) -> Result<f64> {
        self.rate("plain copying", copies, || self.copy_plainly(copies))
    }

    /// As `plain_rate`.
    pub fn copy_plainly(&self, copies: &Copies) -> Result<()> {
        // SAFETY: the rig owns every range in the list, and runs one copy at a time.
        unsafe { copy_each(self.driver, copies) }
    }

    /// The median rate of `run`.
    pub fn rate(
        &self,
        way: &str,
        copies: &Copies,
        mut run: impl FnMut() -> Result<()>,
    ) -> Result<f64> {
        let times =
            self.check(way, copies, || sample(self.arguments.repeats, || time(&mut run)))?;
        Ok(gigabytes_per_second(copies.sizes.iter().sum::<usize>() as u64, percentile(times, 50)))
    }

    /// `run` must have the effect of `copies` and no other.
    pub fn check<T>(
        &self,
        way: &str,
        copies: &Copies,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.images.check((way, self.route), self.stores.each_ref(), copies, run)
    }

    /// Of the source's blocks, worked out without kvlift.
    pub fn digests(&self, bound: &Bound) -> Vec<kvlift_digest> {
        self.images.digests(self.stores[0].base, &bound.copies, bound.job.blocks)
    }
}

/// Each call of the result runs the job with the zero-copy kernel. Neither end is pageable.
pub fn zero_copy<'a>(driver: &'a Driver, bound: &'a Bound) -> Result<impl Fn() -> Result<()> + 'a> {
    let kernel = ZeroCopy::new(driver, &bound.copies)?;
    // SAFETY: the rig owns every range in the list, and this waits.
    Ok(move || unsafe { kernel.enqueue() }.and(driver.stream.synchronize()))
}

pub fn time(run: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    run().map(|()| start.elapsed())
}

/// The results of at least one run, and up to `count`.
pub fn repeat<T>(count: u32, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let began = Instant::now();
    (0..count).take_while(|done| *done == 0 || began.elapsed() < PATIENCE).map(|_| run()).collect()
}

/// As `repeat`, after a run to warm up.
pub fn sample<T>(count: u32, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    run().and_then(|_| repeat(count, run))
}

/// There is a value, and none is NaN.
pub fn percentile<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>, percent: usize) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_by(|a, b| a.partial_cmp(b).expect("no value is NaN"));
    values[values.len() * percent / 100]
}
