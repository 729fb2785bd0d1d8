//! Takes an operation from the caller's arguments to the executor that its route names.

use super::admission::Admission;
use super::gpu::GpuJob;
use super::host::HostJob;
use super::ledger::{GpuDigests, OnGpu, Verification};
use super::nixl::Copier;
use super::pipeline::{Pipeline, Place, Recipe, RemoteEnd};
use super::plan::{Pattern, Plan};
use super::request::{Holds, Request};
use super::route::{Link, Needs, Path, Route};
use super::survey::Survey;
use super::timeline::{Kind, WaitsFor};
use super::verified::{self, Fork};
use super::{Blocks, Options, Resources, validate};
use crate::error::{Result, bail};
use std::sync::Arc;

/// A transfer or fill that passed validation and has yet to move a byte. Its plan lies within its
/// pools, and no destination overlaps another range; only this module can make one.
pub struct Operation<'a> {
    resources: &'a Arc<Resources>,
    /// The source and the destination. A fill has its destination as both.
    ends: [&'a Blocks<'a>; 2],
    pattern: Option<Pattern>,
    verification: Verification,
    options: Options,
    plan: Plan,
    route: Route,
    gpu_digests: Option<GpuDigests>,
    copier: Option<Arc<Copier>>,
    holds: Holds,
}

impl<'a> Operation<'a> {
    /// The verification has one digest for each id of its end.
    pub fn transfer(
        resources: &'a Arc<Resources>,
        ends: [&'a Blocks<'a>; 2],
        options: Options,
        verification: Verification,
    ) -> Result<Self> {
        validate::transfer(ends[0], ends[1])?;
        if verification.notification.is_some() && ends.iter().all(|end| end.pool.remote.is_none()) {
            bail!(InvalidArgument, "options ask for a notification, but neither pool is remote");
        }
        Self::new(resources, ends, None, options, verification)
    }

    pub fn fill(
        resources: &'a Arc<Resources>,
        dst: &'a Blocks<'a>,
        pattern: Pattern,
        options: Options,
    ) -> Result<Self> {
        validate::fill(dst)?;
        Self::new(resources, [dst, dst], Some(pattern), options, Verification::default())
    }

    fn new(
        resources: &'a Arc<Resources>,
        ends: [&'a Blocks<'a>; 2],
        pattern: Option<Pattern>,
        options: Options,
        verification: Verification,
    ) -> Result<Self> {
        let plain = pattern.is_none() && !verification.is_wanted();
        let Survey { tiers, abilities, copier } =
            Survey::take(resources, ends.map(|end| &**end.pool), options, plain)?;
        let plan = Plan::new(ends[0].placed(), ends[1].placed(), pattern);
        let gpu_digests = verification.is_wanted().then(|| {
            let link = Link::between(tiers[0].storage, tiers[1].storage);
            let fork = link.and_then(|link| {
                Fork::choose(link, &ends[1].selection, plan.bytes(), abilities.staging_slot_bytes)
            });
            GpuDigests::choose(ends, verification.end, fork)
        });
        let needs = Needs {
            hashed_on_cpu: matches!(gpu_digests, Some(None)).then_some(verification.end),
            peer_in_place: options.peer_in_place,
        };
        Ok(Self {
            route: Route::choose(&plan, tiers, options.preferences, abilities, needs),
            gpu_digests: gpu_digests.flatten(),
            holds: hold(resources, ends)?,
            resources,
            ends,
            pattern,
            verification,
            options,
            plan,
            copier,
        })
    }

    /// The bytes to move, and the contiguous copies that they make.
    pub fn size(&self) -> (u64, u64) {
        (self.plan.bytes(), self.plan.run_count())
    }

    /// The length of the id list that digests and bad blocks go by.
    pub fn listed_blocks(&self) -> usize {
        self.ends[self.verification.end as usize].selection.ids.len()
    }

    /// Whether there are files, and all use direct I/O.
    pub fn has_direct_io(&self) -> bool {
        let mut files = self.ends.iter().filter_map(|end| end.pool.file.as_ref()).peekable();
        files.peek().is_some() && files.all(|file| file.direct.is_some())
    }

    pub fn gives_digests(&self) -> bool {
        self.verification.receiver.is_some()
    }

    pub fn is_blocking(&self) -> bool {
        self.route.blocking
    }

    /// Refuses a stream as `submit` would.
    pub fn route(&self) -> Result<Route> {
        if let Some(stream) = self.options.order.stream() {
            self.resources.timeline()?.queue(stream)?;
        }
        Ok(self.route)
    }

    /// On an error nothing is running. On a blocking route the request has ended, well or badly.
    ///
    /// # Safety
    /// Until the request ends, nothing that is not ordered with it writes its source or touches
    /// its destination.
    pub unsafe fn submit(self) -> Result<Arc<Request>> {
        let (resources, blocking, bytes) =
            (self.resources.clone(), self.route.blocking, self.plan.bytes());
        let counted = self.pattern.is_none().then(|| self.ends.map(|end| end.pool.storage));
        // SAFETY: the caller's contract is this call's.
        let request = unsafe { self.start() }?;
        resources.log_failure(&request);
        if let Some(route) = counted {
            resources.counters.begin(route);
            request.on_end(move |result| resources.counters.end(route, bytes, result));
        }
        if blocking {
            let _ = request.join();
        }
        Ok(request)
    }

    /// # Safety
    /// As `submit`.
    unsafe fn start(self) -> Result<Arc<Request>> {
        let blocks = self.listed_blocks();
        let Self {
            resources,
            ends,
            pattern,
            verification,
            options,
            plan,
            route,
            gpu_digests,
            copier,
            mut holds,
        } = self;
        let Options { order, priority, .. } = options;
        let fork = gpu_digests.as_ref().and_then(|digests| digests.fork);
        let on_gpu = gpu_digests.map(|digests| digests.prepare(resources.gpu()?)).transpose()?;
        let hashed = route.hashed_on_cpu;
        match route.path {
            Path::Host if !hashed => {
                let (workers, request) = (resources.workers()?.clone(), Request::on_host(holds));
                // SAFETY: the plan is validated, the request holds both pools until the job ends
                // it, and the caller keeps other users away.
                let (job, to_finish) = (unsafe { HostJob::new(plan) }, request.clone());
                resources.start_on_host(order, &request, Default::default(), move |reached| {
                    match reached {
                        Ok(()) => job.start(&workers, priority, to_finish),
                        Err(error) => to_finish.finish(Err(error)),
                    }
                })?;
                Ok(request)
            }
            Path::Gpu(link, method) if !hashed => {
                let gpu = resources.gpu()?;
                let queue = gpu.timeline.queue_for(
                    order,
                    Kind { link, priority, waits_for: WaitsFor::Nothing },
                    &mut holds,
                )?;
                let job = GpuJob {
                    plan: &plan,
                    link,
                    method,
                    seams: ends.map(|end| end.pool.seams()),
                    may_allocate: true,
                };
                // SAFETY: the plan is validated, the route follows the pools' checked storage, and
                // `close` keeps the pools and the resources until the work has run.
                let queued = unsafe {
                    match &on_gpu {
                        Some(OnGpu { hashing, .. }) => verified::enqueue(
                            (gpu, &queue),
                            (&job, ends),
                            (hashing, fork),
                            &mut holds,
                        ),
                        None => gpu.enqueue(&queue, &job, &mut holds),
                    }
                };
                match on_gpu {
                    Some(on_gpu) => on_gpu.close((queue, queued, holds), blocks, verification),
                    None => queue.close(queued, holds),
                }
            }
            Path::NixlCopy | Path::Gds { .. } => {
                let (copier, request) =
                    (copier.expect("the route follows the survey"), Request::on_host(holds));
                // SAFETY: the plan is validated, the request holds both pools, and the caller keeps other
                // users away.
                unsafe {
                    copier.start_copy(
                        resources,
                        plan,
                        ends.map(|end| end.pool.clone()),
                        options,
                        &request,
                    )
                }?;
                Ok(request)
            }
            _ => {
                let place = |end: usize| match (&ends[end].pool.remote, route.path) {
                    (Some(pool), Path::Remote(path)) => Place::Remote(RemoteEnd {
                        pool: pool.clone(),
                        path,
                        local: ends[1 - end].pool.clone(),
                    }),
                    _ => Place::of(ends[end].pool),
                };
                let src = if pattern.is_some() { Place::Host } else { place(0) };
                let (dst, staged) = (Some(place(1)), route.uses_host_staging());
                let recipe = Recipe { src, source: plan.source, dst, staged, hashed };
                let (bytes, blocking) = (plan.bytes(), route.blocking);
                let reported = match route.path {
                    Path::Gpu(link, method) => Some((link, method)),
                    _ => None,
                };
                // SAFETY: the operation is validated, and the caller keeps other users away.
                unsafe {
                    Pipeline {
                        resources,
                        ends,
                        pattern,
                        recipe,
                        bytes,
                        options,
                        verification,
                        on_gpu,
                        blocking,
                        reported,
                        file_engine: route.file_engine,
                    }
                    .submit(holds)
                }
            }
        }
    }
}

pub(super) fn hold(resources: &Arc<Resources>, [src, dst]: [&Blocks; 2]) -> Result<Holds> {
    Ok(vec![Box::new((
        src.pool.begin(src.selection.name)?,
        dst.pool.begin(dst.selection.name)?,
        Admission::new(resources)?,
    ))])
}
