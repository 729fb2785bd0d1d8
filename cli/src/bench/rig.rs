//! Times a route between memories beside its baselines.

use super::images::Images;
use super::job::{Job, Role};
use super::report::Row;
use super::store::{Site, Store, copy_each, one_copy};
use super::turns::{PATIENCE, percentile, sample, take_turns, time, timed};
use super::{Arguments, Route};
use crate::api::{self, Blocks, Pool, Request};
use crate::baseline::{Copies, Driver, Stream, ZeroCopy};

use crate::output::gigabytes_per_second;
use anyhow::Result;
use kvlift::ffi::*;
use std::ptr::null_mut;

pub type Run<'a> = &'a dyn Fn() -> Result<()>;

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
        let [contiguous, kvlift] = self.beside_contiguous(&bound, &|| self.copy(&bound))?;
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
            loop_gb_per_s: self.rate("the copy loop", regions, || self.copy_plainly(regions))?,
            batch_gb_per_s: batch.transpose()?,
            zero_copy_gb_per_s: driver
                .map(|driver| {
                    self.rate("the zero-copy kernel", regions, zero_copy(driver, &bound)?)
                })
                .transpose()?,
        })
    }

    pub fn copy(&self, bound: &Bound) -> Result<()> {
        let [from, to] = bound.blocks();
        self.driver.map_or_else(
            || from.copy_to(to, &bound.preferences),
            |driver| bound.run(&driver.stream),
        )
    }

    /// `copies` is one of a `Bound`'s lists.
    pub fn copy_plainly(&self, copies: &Copies) -> Result<()> {
        // SAFETY: the rig owns every range in the list, and runs one copy at a time.
        unsafe { copy_each(self.driver, copies) }
    }

    /// The median rates of one contiguous copy, and of kvlift's way with the job.
    pub fn beside_contiguous(&self, bound: &Bound, kvlift: Run) -> Result<[f64; 2]> {
        self.rates([
            ("the contiguous copy", &bound.whole, &|| self.copy_plainly(&bound.whole)),
            ("kvlift", &bound.copies, kvlift),
        ])
    }

    /// The median rate of each way, which makes those copies. Each is checked, and then they take turns.
    pub fn rates<const N: usize>(&self, ways: [(&str, &Copies, Run); N]) -> Result<[f64; N]> {
        ways.iter().try_for_each(|(way, copies, run)| self.check(way, copies, run))?;
        let ways = ways.map(|(_, copies, run)| Some(timed(total(copies), run)));
        Ok(take_turns(ways, self.arguments.repeats, PATIENCE)?
            .map(|rate| rate.expect("every way is present")))
    }

    /// For a way that may be too slow to take turns.
    fn rate(&self, way: &str, copies: &Copies, run: impl Fn() -> Result<()>) -> Result<f64> {
        let times = self.check(way, copies, || sample(self.arguments.repeats, || time(&run)))?;
        Ok(gigabytes_per_second(total(copies), percentile(times, 50)))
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

fn total(copies: &Copies) -> u64 {
    copies.sizes.iter().sum::<usize>() as u64
}

/// Each call of the result runs the job with the zero-copy kernel. Neither end is pageable.
pub fn zero_copy<'a>(driver: &'a Driver, bound: &'a Bound) -> Result<impl Fn() -> Result<()> + 'a> {
    let kernel = ZeroCopy::new(driver, &bound.copies)?;
    // SAFETY: the rig owns every range in the list, and this waits.
    Ok(move || unsafe { kernel.enqueue() }.and(driver.stream.synchronize()))
}
