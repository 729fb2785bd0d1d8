//! Hands an operation to the executor that its route names.

use super::engine::Engine;
use super::options::Options;
use super::probe::find_copier;
use crate::disk::{FileHop, IoEngine};
use crate::error::Result;
use crate::gpu::{GpuHop, GpuOperation, Hashing};
use crate::host::{CopyHop, HostJob};
use crate::nixl::NixlCopy;
use crate::peer::{Announcement, PeerHop};
use crate::pipeline::{GpuSide, Pipeline};
use crate::plan::{
    Executor, FileEngine, GpuDigests, HostMove, PeerPath, PipelineRoute, Plan, Route, RouteQuery,
};
use crate::request::{BlockResults, Holds, Request, Verification};
use crate::staging::{HostHop, StreamHop};
use crate::stream::{BacklogRule, WaitsFor, WorkClass};
use crate::sys::file::Direction;
use std::sync::Arc;
use std::time::Duration;

/// What starting an operation takes, besides its plan and its route.
pub struct Launch<'a> {
    pub engine: &'a Arc<Engine>,
    pub query: RouteQuery<'a>,
    pub options: Options,
    pub verification: Verification,
    pub announcement: Option<Announcement>,
    /// Keeps the pools and the engine.
    pub holds: Holds,
}

impl<'a> Launch<'a> {
    /// On an error nothing is running.
    ///
    /// # Safety
    /// The plan and the route are those of this validated operation. Until the request ends, nothing
    /// that is not ordered with it writes its source or touches its destination.
    pub unsafe fn start(self, plan: Plan, route: Route) -> Result<Arc<Request>> {
        let Route { executor, gpu_digests, blocking, .. } = route;
        let Self { engine, options, .. } = self;
        // SAFETY: the caller's contract is each executor's, and the holds keep the pools.
        unsafe {
            match executor {
                Executor::Host => {
                    let workers = engine.workers()?.clone();
                    let order = engine.host_order(options.order)?;
                    HostJob::new(plan).start(workers, order, options.priority, self.holds)
                }
                Executor::Gpu(copy) => self.on_gpu(gpu_digests)?.copy(&plan, copy),
                Executor::GpuChecksum => self.on_gpu(gpu_digests)?.checksum(),
                Executor::Nixl(backend) => {
                    let copier = find_copier(engine, &self.query, backend).expect("it was probed");
                    copier.clone().start_copy(self.for_nixl(plan)?, || engine.workers().cloned())
                }
                Executor::Pipeline(route) => self.start_pipeline(*route, gpu_digests, blocking),
            }
        }
    }

    fn on_gpu(self, digests: Option<GpuDigests>) -> Result<GpuOperation<'a>> {
        let Self { engine, query, options, verification, holds, .. } = self;
        let Options { order, priority, .. } = options;
        Ok(GpuOperation {
            gpu: engine.gpu()?,
            ends: query.ends,
            order,
            priority,
            digests,
            verification,
            holds,
        })
    }

    fn for_nixl(self, plan: Plan) -> Result<NixlCopy<'a>> {
        let pools = self.query.ends.map(|end| end.pool.clone());
        let order = self.engine.host_order(self.options.order)?;
        Ok(NixlCopy { plan, pools, order, priority: self.options.priority, holds: self.holds })
    }

    /// # Safety
    /// As `start`.
    unsafe fn start_pipeline(
        mut self,
        route: PipelineRoute,
        digests: Option<GpuDigests>,
        blocking: bool,
    ) -> Result<Arc<Request>> {
        let Self { engine, options, .. } = self;
        let hashing = digests.map(|digests| engine.gpu()?.hasher.prepare(digests)).transpose()?;
        let gpu_side = self.gpu_side(&route, &hashing, blocking)?;
        let calls_cuda = route.peer_path().is_some_and(|path| path.calls_cuda);
        let request =
            if calls_cuda { Request::on_cuda_threads() } else { Request::on_host(Holds::new()) };
        let host_hops = route.host_hops.iter().map(|hop| self.host_hop(hop.how, &request));
        let host_hops = host_hops.collect::<Result<_>>()?;
        let session = self.query.remote().map(|remote| remote.session.clone());
        let outer = match self.announcement.take().zip(session.clone()) {
            Some((announcement, session)) => announcement.follow(
                &request,
                engine.network()?.clone(),
                session,
                self.peer_timeout()?,
            ),
            None => request.clone(),
        };
        let reader = hashing.map(Hashing::into_reader);
        let pipeline = Pipeline {
            route,
            host_hops,
            priority: options.priority,
            workers: engine.workers()?.clone(),
            quota: engine.staging.host.pageable.quota(options.priority, session.as_deref()),
            results: BlockResults::new(self.query.listed_count(), self.verification, reader),
            request,
            outer: outer.clone(),
            holds: self.holds,
        };
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            match gpu_side {
                Some(gpu_side) => pipeline.start_with_gpu(gpu_side),
                None => pipeline.start_on_host(engine.host_order(options.order)?),
            }
        }?;
        Ok(outer)
    }

    /// `None` if the route has no GPU hop.
    fn gpu_side(
        &self,
        route: &PipelineRoute,
        hashing: &Option<Arc<Hashing>>,
        blocking: bool,
    ) -> Result<Option<GpuSide<'a>>> {
        let Some(direction) = route.gpu_direction() else { return Ok(None) };
        let gpu = self.engine.gpu()?;
        let mut hops: Vec<Arc<dyn StreamHop>> = Vec::new();
        for hop in &route.gpu_hops {
            hops.push(Arc::new(GpuHop::new(
                gpu.clone(),
                hop.how,
                self.query.pools(),
                hashing.clone(),
            )));
        }
        let mut waits_for = WaitsFor::Host;
        let mut backlog = BacklogRule::Never;
        if let Some(remote) = self.query.remote() {
            waits_for = WaitsFor::Peer(Arc::as_ptr(&remote.session).addr());
            let nixl_calls_cuda = self.engine.network()?.device.is_some();
            backlog =
                if nixl_calls_cuda { BacklogRule::Always } else { BacklogRule::OnLegacyStream };
        }
        Ok(Some(GpuSide {
            scheduler: &gpu.scheduler,
            lanes: &self.engine.staging.host.pinned,
            hops,
            order: self.options.order,
            class: WorkClass { direction, priority: self.options.priority, waits_for },
            blocking,
            backlog,
        }))
    }

    fn host_hop(&self, how: HostMove, request: &Arc<Request>) -> Result<Box<dyn HostHop>> {
        let request = request.clone();
        Ok(match how {
            HostMove::Copy => {
                let workers = self.engine.workers()?.clone();
                Box::new(CopyHop { workers, priority: self.options.priority, request })
            }
            HostMove::Read(engine) => Box::new(self.file_hop(Direction::Read, engine, request)?),
            HostMove::Write(engine) => {
                Box::new(self.file_hop(Direction::Write, engine, request)?)
            }
            HostMove::Peer(path) => Box::new(self.peer_hop(path, request)?),
        })
    }

    fn file_hop(
        &self,
        direction: Direction,
        engine: FileEngine,
        request: Arc<Request>,
    ) -> Result<FileHop> {
        let [src, dst] = self.query.pools();
        let pool = if direction == Direction::Read { src } else { dst };
        Ok(FileHop {
            disk: self.engine.disk()?.clone(),
            engine: match engine {
                FileEngine::Ring => IoEngine::Ring,
                FileEngine::Threads => IoEngine::Threads,
                FileEngine::Nixl => {
                    IoEngine::Nixl(self.engine.posix().expect("it was probed").clone())
                }
            },
            file: pool.file().expect("the hop has a file at that end").clone(),
            direction,
            priority: self.options.priority,
            is_verified: self.verification.expected.is_some(),
            request,
        })
    }

    fn peer_hop(&self, path: PeerPath, request: Arc<Request>) -> Result<PeerHop> {
        let network = self.engine.network()?;
        network.watch_for_cancel(&request);
        let packs_on_gpu = path.on_gpus && !path.local_in_place;
        let [src, dst] = self.query.ends;
        Ok(PeerHop {
            network: network.clone(),
            path,
            remote: self.query.remote().expect("the hop has a peer at one end").clone(),
            local: if path.pushes { src.pool.clone() } else { dst.pool.clone() },
            staging: self.engine.staging.host.clone(),
            gpu: if packs_on_gpu { Some(network.serve_gpu(self.engine.gpu()?)?) } else { None },
            priority: self.options.priority,
            timeout: self.peer_timeout()?,
            request,
        })
    }

    fn peer_timeout(&self) -> Result<Duration> {
        Ok(self.options.timeout.unwrap_or(self.engine.peers()?.settings.timeout))
    }
}
