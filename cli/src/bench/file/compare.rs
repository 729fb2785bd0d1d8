//! Times a file route beside its baselines. A disk's speed drifts, so the ways take turns.
//!
//! They share one file, which fio overwrites, so each is checked in an untimed run of its own.

use super::fio::Fio;
use super::plain_loop::PlainLoop;
use super::report::FileRow;
use crate::api::RouteInfo;
use crate::bench::arguments::Arguments;
use crate::bench::buffer::{Buffer, Environment};
use crate::bench::job::Job;
use crate::bench::reference::Reference;
use crate::bench::route::Route;
use crate::bench::timing::{TimedWay, take_turns, timed};
use crate::ends::{End, Ends};
use anyhow::{Context, Result};
use std::time::Duration;

/// The ways stop taking turns after this long.
const TIME_LIMIT: Duration = Duration::from_secs(8);

pub struct FileBench<'a> {
    route: Route,
    environment: Environment<'a>,
    reference: &'a Reference,
    arguments: &'a Arguments,
    buffers: Ends<Buffer>,
    pinned: Option<PinnedBaseline>,
}

/// The baseline of a route between the GPU and a file: pinned memory in the GPU's place.
struct PinnedBaseline {
    route: Route,
    buffer: Buffer,
}

struct Transfer<'a> {
    way: TimedWay<'a>,
    taken: RouteInfo,
}

impl<'a> FileBench<'a> {
    pub fn new(
        route: Route,
        environment: Environment<'a>,
        reference: &'a Reference,
        arguments: &'a Arguments,
    ) -> Result<Self> {
        let buffers = Ends::try_from_fn(|end| reference.buffer(environment, route, end))?;
        let mut pinned = None;
        if let Some(route) = route.with_pinned_for_device() {
            let memory_end = if buffers.src.is_file() { End::Dst } else { End::Src };
            let buffer = reference.buffer(environment, route, memory_end)?;
            pinned = Some(PinnedBaseline { route, buffer });
        }
        Ok(Self { route, environment, reference, arguments, buffers, pinned })
    }

    pub fn compare(&self, job: &Job) -> Result<FileRow> {
        let buffers = self.buffers.as_ref();
        let Transfer { way: kvlift_way, taken } = self.transfer(job, self.route, buffers)?;

        let mut pinned_way = None;
        let mut loop_way = None;
        if let Some(pinned) = &self.pinned {
            let buffers =
                buffers.map(|buffer| if buffer.is_file() { buffer } else { &pinned.buffer });
            pinned_way = Some(self.transfer(job, pinned.route, buffers)?.way);
        } else {
            loop_way = Some(self.plain_loop(job, taken.direct_io)?);
        }

        let fio = Fio::for_job(job, buffers.dst.is_file(), taken.direct_io);
        let mut fio_way = None;
        let mut fio_unavailable = None;
        if !self.route.is_staged_file() {
            let scratch = buffers.src.scratch().or(buffers.dst.scratch()).context("no file")?;
            let way: TimedWay = Box::new(|| fio.run(&scratch.file));
            match way() {
                Ok(_) => fio_way = Some(way),
                Err(reason) => fio_unavailable = Some(format!("{reason:#}")),
            }
        }

        let ways = [Some(kvlift_way), fio_way, loop_way, pinned_way];
        let [kvlift_rate, fio_rate, loop_rate, pinned_rate] =
            take_turns(ways, self.arguments.repeats, TIME_LIMIT)?;
        let kvlift_rate = kvlift_rate.context("kvlift was not timed")?;
        Ok(FileRow {
            route: self.route,
            taken,
            region_bytes: job.region,
            layers: job.layers,
            blocks: job.blocks,
            block_bytes: job.block_bytes(),
            bytes: job.bytes(),
            kvlift_gb_per_s: kvlift_rate,
            fio_gb_per_s: fio_rate,
            share_of_fio: fio_rate.map(|rate| kvlift_rate / rate),
            fio_io_bytes: fio_rate.and(Some(fio.io_bytes)),
            fio_depth: fio_rate.and(Some(fio.depth)),
            fio_unavailable,
            pinned_gb_per_s: pinned_rate,
            share_of_pinned: pinned_rate.map(|rate| kvlift_rate / rate),
            loop_gb_per_s: loop_rate,
        })
    }

    /// kvlift's way between two buffers, checked once.
    fn transfer<'b>(
        &self,
        job: &'b Job,
        route: Route,
        buffers: Ends<&'b Buffer>,
    ) -> Result<Transfer<'b>> {
        let context = self.environment.context;
        let preferences = self.arguments.preferences();
        let kinds = route.pool_kinds();
        // SAFETY: the pools go into the way, which lives no longer than the buffers are borrowed.
        let Ends { src, dst } =
            Ends::try_from_fn(|end| unsafe { job.pool(context, kinds[end], buffers[end]) })?;
        let from = job.ids(kinds.src);
        let to = job.ids(kinds.dst);
        let taken = src.blocks(from).route_to(dst.blocks(to), &preferences)?;
        let way =
            timed(job.bytes(), move || src.blocks(from).copy_to(dst.blocks(to), &preferences));
        let copies = job.copies(kinds, buffers.map(|buffer| buffer.base));
        self.reference.check("kvlift", route, buffers, &copies, &way)?;
        Ok(Transfer { way, taken })
    }

    /// The loop of `pread` and `pwrite`, checked once. Neither end is device memory.
    fn plain_loop(&self, job: &Job, direct_io: bool) -> Result<TimedWay<'_>> {
        let buffers = self.buffers.as_ref();
        let copies = job.block_copies(self.route.pool_kinds(), buffers.map(|buffer| buffer.base));
        let plain_loop = PlainLoop::new(self.environment, buffers, copies.clone(), direct_io)?;
        // SAFETY: the blocks lie in our files and host memory, which the way borrows.
        let way = timed(job.bytes(), move || unsafe { plain_loop.run() });
        self.reference.check("the loop", self.route, buffers, &copies, &way)?;
        Ok(way)
    }
}
