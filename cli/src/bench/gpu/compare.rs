//! Times a route between memories beside its baselines.

use super::report::MemoryRow;
use super::shared::SharedBuffers;
use crate::api::{Blocks, Context, Pool, Request, RouteInfo};
use crate::baseline::{Copies, Driver, Stream, ZeroCopy, copy_each};
use crate::bench::arguments::Arguments;
use crate::bench::buffer::Buffer;
use crate::bench::job::{Job, PoolKind};
use crate::bench::reference::Reference;
use crate::bench::route::Route;
use crate::bench::timing::{MEMORY_TIME_LIMIT, percentile, sample, take_turns, time, timed};
use crate::ends::Ends;
use crate::output::gigabytes_per_second;
use anyhow::Result;
use kvlift::ffi::*;
use std::ptr::null_mut;
use std::rc::Rc;

/// One way of copying. Each call of `run` makes `copies`, and waits for them.
#[derive(Clone, Copy)]
pub struct Way<'a> {
    pub name: &'a str,
    pub copies: &'a Copies,
    pub run: &'a dyn Fn() -> Result<()>,
}

/// Median GB/s.
pub struct Rates {
    pub contiguous: f64,
    pub kvlift: f64,
}

impl Rates {
    pub fn share(&self) -> f64 {
        self.kvlift / self.contiguous
    }
}

/// A job with its pools, which lie in the buffers of a `MemoryBench`.
pub struct BoundJob<'a> {
    pub job: &'a Job,
    /// What the job comes to, worked out without kvlift.
    pub copies: Copies,
    /// One copy of as many bytes.
    pub contiguous: Copies,
    /// Where the two buffers start.
    pub bases: Ends<u64>,
    kinds: Ends<PoolKind>,
    pools: Ends<Pool>,
    heads: Ends<kvlift_range>,
    preferences: kvlift_preferences,
}

impl BoundJob<'_> {
    pub fn blocks(&self) -> Ends<Blocks<'_>> {
        Ends::from_fn(|end| {
            self.pools[end].blocks(self.job.ids(self.kinds[end])).heads(&self.heads[end])
        })
    }

    pub fn ids(&self) -> Ends<&[u32]> {
        self.kinds.map(|kind| self.job.ids(kind))
    }

    /// The contiguous copy, cut into `count` equal ones.
    pub fn contiguous_parts(&self, count: u64) -> Vec<Copies> {
        assert!(self.job.bytes().is_multiple_of(count), "the parts are equal");
        let size = self.job.bytes() / count;
        let Ends { src, dst } = self.bases;
        (0..count).map(|part| Copies::one(src + part * size, dst + part * size, size)).collect()
    }

    pub fn route(&self) -> Result<RouteInfo> {
        let Ends { src, dst } = self.blocks();
        src.route_to(dst, &self.preferences)
    }

    /// # Safety
    /// The stream is synchronised before the buffers are used otherwise.
    pub unsafe fn enqueue(&self, stream: &Stream) -> Result<Request> {
        let Ends { src, dst } = self.blocks();
        // SAFETY: the stream is live, and the caller waits for it.
        unsafe { src.enqueue_to(dst, &self.preferences, stream.handle(), null_mut()) }
    }

    pub fn run(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the stream is synchronised at once.
        let request = unsafe { self.enqueue(stream) }?;
        let synchronized = stream.synchronize();
        let ended = request.wait();
        synchronized.and(ended)
    }
}

/// The two buffers of one route, and the ways to copy between them.
pub struct MemoryBench<'a> {
    pub route: Route,
    context: &'a Context,
    /// Present if the route has a GPU at either end.
    driver: Option<&'a Driver>,
    reference: &'a Reference,
    arguments: &'a Arguments,
    buffers: Ends<Rc<Buffer>>,
}

impl<'a> MemoryBench<'a> {
    /// For jobs of up to `job_bytes`.
    pub fn new(
        route: Route,
        shared: &SharedBuffers<'a>,
        arguments: &'a Arguments,
        job_bytes: u64,
    ) -> Result<Self> {
        let SharedBuffers { environment, reference, .. } = *shared;
        let buffers = Ends::try_from_fn(|end| shared.get(route.storages()[end], end, job_bytes))?;
        let driver = if route.needs_gpu() { environment.driver.map(Rc::as_ref) } else { None };
        Ok(Self { route, context: environment.context, driver, reference, arguments, buffers })
    }

    /// Where the two buffers start.
    pub fn bases(&self) -> Ends<u64> {
        self.buffers.as_ref().map(|buffer| buffer.base)
    }

    pub fn bind<'b>(&'b self, job: &'b Job, kinds: Ends<PoolKind>) -> Result<BoundJob<'b>> {
        // SAFETY: the result borrows the buffers.
        let make_pool = |end| unsafe { job.pool(self.context, kinds[end], &self.buffers[end]) };
        let bases = self.bases();
        Ok(BoundJob {
            job,
            copies: job.copies(kinds, bases),
            contiguous: Copies::one(bases.src, bases.dst, job.bytes()),
            bases,
            kinds,
            pools: Ends::try_from_fn(make_pool)?,
            heads: kinds.map(|kind| job.heads(kind)),
            preferences: self.arguments.preferences(),
        })
    }

    pub fn compare(&self, job: &Job) -> Result<MemoryRow> {
        let bound = self.bind(job, self.route.pool_kinds())?;
        let taken = bound.route()?;
        let copies = &bound.copies;
        let rates = self.beside_contiguous(&bound, &|| self.copy(&bound))?;
        let is_pageable = self.driver.is_some() && self.route.has(KVLIFT_STORAGE_SYSTEM);
        let driver = if is_pageable { None } else { self.driver };

        let mut batch_rate = None;
        if let Some(driver) = driver
            && driver.has_batch()
        {
            // SAFETY: every range in the list lies in our buffers, and `run` waits.
            let run = || driver.stream.run(|stream| unsafe { stream.copy_batch(copies) });
            batch_rate = Some(self.rate_alone("the batch call", copies, run)?);
        }
        let loop_rate = self.rate_alone("the copy loop", copies, || self.copy_plainly(copies))?;
        let mut zero_copy_rate = None;
        if let Some(driver) = driver {
            let run = zero_copy(driver, &bound)?;
            zero_copy_rate = Some(self.rate_alone("the zero-copy kernel", copies, run)?);
        }
        Ok(MemoryRow {
            route: self.route,
            strategy: taken.strategy,
            method: taken.method,
            region_bytes: job.region,
            layers: job.layers,
            blocks: job.blocks,
            bytes: job.bytes(),
            kvlift_gb_per_s: rates.kvlift,
            contiguous_gb_per_s: rates.contiguous,
            share_of_contiguous: rates.share(),
            times_driver_pageable: is_pageable.then_some(rates.share()),
            loop_gb_per_s: loop_rate,
            batch_gb_per_s: batch_rate,
            zero_copy_gb_per_s: zero_copy_rate,
        })
    }

    /// Copies the job with kvlift.
    pub fn copy(&self, bound: &BoundJob) -> Result<()> {
        if let Some(driver) = self.driver {
            return bound.run(&driver.stream);
        }
        let Ends { src, dst } = bound.blocks();
        src.copy_to(dst, &bound.preferences)
    }

    /// `copies` is one of a `BoundJob`'s lists.
    pub fn copy_plainly(&self, copies: &Copies) -> Result<()> {
        // SAFETY: every range in the list lies in our buffers, and one copy runs at a time.
        unsafe { copy_each(self.driver, copies) }
    }

    /// Times `kvlift`, which copies the job, in turns with one contiguous copy.
    pub fn beside_contiguous(
        &self,
        bound: &BoundJob,
        kvlift: &dyn Fn() -> Result<()>,
    ) -> Result<Rates> {
        let plainly = || self.copy_plainly(&bound.contiguous);
        let [contiguous, kvlift] = self.rates([
            Way { name: "the contiguous copy", copies: &bound.contiguous, run: &plainly },
            Way { name: "kvlift", copies: &bound.copies, run: kvlift },
        ])?;
        Ok(Rates { contiguous, kvlift })
    }

    /// The median rate of each way. Each is checked, and then they take turns.
    pub fn rates<const N: usize>(&self, ways: [Way; N]) -> Result<[f64; N]> {
        for way in ways {
            self.check(way.name, way.copies, way.run)?;
        }
        let ways = ways.map(|way| Some(timed(way.copies.total_bytes(), way.run)));
        let rates = take_turns(ways, self.arguments.repeats, MEMORY_TIME_LIMIT)?;
        Ok(rates.map(|rate| rate.expect("every way is present")))
    }

    /// The median rate of a way that may be too slow to take turns.
    fn rate_alone(&self, way: &str, copies: &Copies, run: impl Fn() -> Result<()>) -> Result<f64> {
        let times = self.check(way, copies, || sample(self.arguments.repeats, || time(&run)))?;
        Ok(gigabytes_per_second(copies.total_bytes(), percentile(times, 50)))
    }

    /// `run` must have the effect of `copies` and no other.
    pub fn check<T>(
        &self,
        way: &str,
        copies: &Copies,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.reference.check(way, self.route, self.buffers.as_ref().map(Rc::as_ref), copies, run)
    }
}

/// Each call of the result runs the job with the zero-copy kernel. Neither end is pageable.
pub fn zero_copy<'a>(
    driver: &'a Driver,
    bound: &'a BoundJob,
) -> Result<impl Fn() -> Result<()> + 'a> {
    let kernel = ZeroCopy::new(driver, &bound.copies)?;
    // SAFETY: every range in the list lies in the buffers that `bound` borrows.
    Ok(move || unsafe { kernel.run() })
}
