//! Transfers and fills: validate, plan, route, execute, complete.

mod bounce;
mod gpu;
mod host;
pub mod plan;
mod preferences;
mod request;
mod resources;
mod route;
mod timeline;
mod validate;

pub use preferences::{GpuMethod, Policy, Preferences};
pub use request::Request;
pub use resources::{Resources, Settings};
pub use route::{Link, Method, Path, Route};

use crate::error::Result;
use crate::layout::Selection;
use crate::log::Level;
use crate::memory::{Pool, Storage};
use crate::sys::cuda::Stream;
use gpu::GpuJob;
use host::HostJob;
use plan::{Pattern, Placed, Plan};
use request::Holds;
use route::Abilities;
use std::sync::Arc;

/// Bytes of a pool. The selection is of that pool's layout.
pub struct Blocks<'a> {
    pub pool: &'a Arc<Pool>,
    pub selection: Selection<'a>,
}

impl Blocks<'_> {
    pub fn placed(&self) -> Placed<'_> {
        Placed { selection: &self.selection, bases: self.pool.bases() }
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    pub stream: Option<Stream>,
    pub preferences: Preferences,
}

/// An operation that passed validation and has yet to move a byte. Its plan lies within its pools,
/// and no destination overlaps another range; only this module can make one.
pub struct Operation<'a> {
    resources: &'a Arc<Resources>,
    /// The source and the destination. A fill has its destination as both.
    pools: [&'a Arc<Pool>; 2],
    plan: Plan,
    route: Route,
    options: Options,
    holds: Holds,
}

impl<'a> Operation<'a> {
    pub fn transfer(
        resources: &'a Arc<Resources>,
        src: &Blocks<'a>,
        dst: &Blocks<'a>,
        options: Options,
    ) -> Result<Self> {
        validate::transfer(src, dst)?;
        Self::new(resources, [src, dst], Plan::transfer(src.placed(), dst.placed()), options)
    }

    pub fn fill(
        resources: &'a Arc<Resources>,
        dst: &Blocks<'a>,
        pattern: Pattern,
        options: Options,
    ) -> Result<Self> {
        validate::fill(dst)?;
        Self::new(resources, [dst, dst], Plan::fill(dst.placed(), pattern), options)
    }

    fn new(
        resources: &'a Arc<Resources>,
        ends: [&Blocks<'a>; 2],
        plan: Plan,
        options: Options,
    ) -> Result<Self> {
        let [src, dst] = ends.map(|end| end.pool.storage);
        let abilities = match src == Storage::Device || dst == Storage::Device {
            true => resources.gpu()?.abilities(options.stream),
            false => {
                Abilities { batch_copy: false, staging_bytes: resources.settings.staging_bytes }
            }
        };
        let route = Route::choose(&plan, src, dst, options.preferences, abilities);
        let uses = (
            ends[0].pool.begin(ends[0].selection.name)?,
            ends[1].pool.begin(ends[1].selection.name)?,
        );
        Ok(Self {
            resources,
            pools: ends.map(|end| end.pool),
            plan,
            route,
            options,
            holds: vec![Box::new((uses, resources.clone()))],
        })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Refuses a stream as `submit` would.
    pub fn route(&self) -> Result<Route> {
        if let Some(stream) = self.options.stream {
            self.resources.timeline()?.queue(stream)?;
        }
        Ok(self.route)
    }

    /// On an error nothing is running.
    ///
    /// # Safety
    /// Until the request ends, nothing that is not ordered with it writes its source or touches
    /// its destination.
    pub unsafe fn submit(self) -> Result<Arc<Request>> {
        let (log, blocking) = (self.resources.log.clone(), self.route.blocking);
        // SAFETY: the caller's contract is this call's.
        let request = unsafe { self.start() }?;
        if blocking {
            request.join()?;
        } else {
            request.on_end(move |result| {
                if let Err(error) = result {
                    log.write(Level::Error, &format!("a request failed: {error}"));
                }
            });
        }
        Ok(request)
    }

    /// # Safety
    /// As `submit`.
    unsafe fn start(self) -> Result<Arc<Request>> {
        let Self { resources, pools, plan, route, options: Options { stream, preferences }, holds } =
            self;
        match route.path {
            Path::Host => {
                let (workers, request) = (resources.workers()?.clone(), Request::on_host(holds));
                // SAFETY: the plan is validated, the request holds both pools until the job ends
                // it, and the caller keeps other users away.
                let (job, to_finish) = (unsafe { HostJob::new(plan) }, request.clone());
                let start = move || job.start(&workers, to_finish);
                match stream {
                    Some(stream) => resources.timeline()?.run_in_order(stream, &request, start)?,
                    None => start(),
                }
                Ok(request)
            }
            Path::Gpu(link, method) => {
                let job =
                    GpuJob { plan: &plan, link, method, seams: pools.map(|pool| pool.seams()) };
                // SAFETY: the plan is validated, the route follows the pools' checked storage, and
                // `holds` keeps both pools.
                unsafe { resources.gpu()?.submit(job, stream, holds) }
            }
            Path::Bounce(link) => {
                stream.map_or(Ok(()), |stream| resources.timeline()?.catch_up(stream))?;
                let device_pool = pools[usize::from(link == Link::HostToDevice)];
                // SAFETY: the plan is validated, `holds` keeps both pools until this returns, and
                // the caller keeps other users away.
                unsafe {
                    resources.bounce(device_pool, preferences.gpu_method)?.transfer(&plan, link)
                }?;
                Ok(Request::succeeded())
            }
        }
    }
}
