//! Times a file route beside its baselines. A disk's speed drifts, so the ways take turns.
//!
//! They share one file, which fio overwrites, so each is checked in an untimed run of its own.

use super::file_loop::FileLoop;
use super::file_report::FileRow;
use super::fio::Fio;
use super::images::Images;
use super::job::Job;
use super::store::{Site, Store};
use super::turns::{Way, take_turns, timed};
use super::{Arguments, Route};
use crate::api;
use anyhow::{Context, Result};
use kvlift::ffi::*;
use std::time::Duration;

/// The ways stop taking turns after this long.
const PATIENCE: Duration = Duration::from_secs(8);

pub struct FileRig<'a> {
    route: Route,
    site: Site<'a>,
    images: &'a Images,
    arguments: &'a Arguments,
    stores: [Store<'a>; 2],
    /// The route's pinned twin, and the memory that stands in for the GPU's there.
    twin: Option<(Route, Store<'a>)>,
}

impl<'a> FileRig<'a> {
    pub fn new(
        route: Route,
        site: Site<'a>,
        images: &'a Images,
        arguments: &'a Arguments,
    ) -> Result<Self> {
        let stores = [images.store(site, route, 0)?, images.store(site, route, 1)?];
        let memory_end = usize::from(stores[0].scratch().is_some());
        let twin = match route.pinned_twin() {
            Some(twin) => Some((twin, images.store(site, twin, memory_end)?)),
            None => None,
        };
        Ok(Self { route, site, images, arguments, stores, twin })
    }

    pub fn compare(&self, job: &Job) -> Result<FileRow> {
        let (route, stores) = (self.route, self.stores.each_ref());
        let preferences = self.arguments.preferences();
        let (kvlift, taken) = transfer(self.images, job, route, stores, preferences)?;
        let (mut fio, mut fio_unavailable, mut plain, mut pinned) = (None, None, None, None);

        if let Some((twin, memory)) = &self.twin {
            let stores = stores.map(|store| if store.scratch().is_some() { store } else { memory });
            pinned = Some(transfer(self.images, job, *twin, stores, preferences)?.0);
        } else {
            let blocks = || job.block_copies(route.roles(), stores.map(|store| store.base));
            let file_loop = FileLoop::new(self.site, stores, blocks(), taken.direct_io)?;
            // SAFETY: a route with no twin has files and host memory, which the rig owns.
            let way = timed(job.bytes(), move || unsafe { file_loop.run() });
            self.images.check(("the loop", route), stores, &blocks(), &way)?;
            plain = Some(way);
        }

        let like = Fio::like(job, stores[1].scratch().is_some(), taken.direct_io);
        if !route.is_staged_file() {
            let scratch = stores.into_iter().find_map(Store::scratch).context("no file")?;
            let way: Way = Box::new(|| like.run(&scratch.file));
            match way() {
                Ok(_) => fio = Some(way),
                Err(reason) => fio_unavailable = Some(format!("{reason:#}")),
            }
        }

        let [kvlift, fio, plain, pinned] =
            take_turns([Some(kvlift), fio, plain, pinned], self.arguments.repeats, PATIENCE)?;
        let kvlift = kvlift.context("kvlift was not timed")?;
        Ok(FileRow {
            route,
            taken,
            region_bytes: job.region,
            layers: job.layers,
            blocks: job.blocks,
            block_bytes: job.block_bytes(),
            bytes: job.bytes(),
            kvlift_gb_per_s: kvlift,
            fio_gb_per_s: fio,
            share_of_fio: fio.map(|fio| kvlift / fio),
            fio_io_bytes: fio.map(|_| like.io_bytes),
            fio_depth: fio.map(|_| like.depth),
            fio_unavailable,
            pinned_gb_per_s: pinned,
            share_of_pinned: pinned.map(|pinned| kvlift / pinned),
            loop_gb_per_s: plain,
        })
    }
}

/// kvlift's way between two stores, checked once, and the route that it takes.
fn transfer<'a>(
    images: &Images,
    job: &'a Job,
    route: Route,
    stores: [&'a Store; 2],
    preferences: kvlift_preferences,
) -> Result<(Way<'a>, api::Route)> {
    let roles = route.roles();
    // SAFETY: the pools go into the way, which lives no longer than the stores are borrowed.
    let [src, dst] = [0, 1].map(|end| unsafe { job.pool(roles[end], stores[end]) });
    let (src, dst, [from, to]) = (src?, dst?, roles.map(|role| job.ids(role)));
    let taken = src.blocks(from).route_to(dst.blocks(to), &preferences)?;
    let way = timed(job.bytes(), move || src.blocks(from).copy_to(dst.blocks(to), &preferences));
    let regions = job.copies(roles, stores.map(|store| store.base));
    images.check(("kvlift", route), stores, &regions, &way)?;
    Ok((way, taken))
}
