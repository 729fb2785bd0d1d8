//! Builds the hops that a pipeline's route names.

use super::engine::Engine;
use crate::disk::{FileHop, IoEngine};
use crate::error::Result;
use crate::gpu::{GpuHop, Hashing, PackedCopy, UnfitFlags};
use crate::host::{CopyHop, PackingHop};
use crate::object::{self, Exchange};
use crate::peer::PeerHop;
use crate::plan::{
    Blocks, End, FileEngine, Hop, HostMove, PeerPath, PipelineRoute, RouteQuery, Waypoint,
};
use crate::request::Request;
use crate::staging::{HostHop, StreamHop};
use crate::sync::Priority;
use crate::sys::file::Direction;
use std::sync::Arc;
use std::time::Duration;

/// What the hops of one copy are made from.
pub struct Hops<'a> {
    pub engine: &'a Engine,
    pub query: &'a RouteQuery<'a>,
    pub request: &'a Arc<Request>,
    pub priority: Priority,
    /// How long a peer may take over each answer, unless that is the context's limit.
    pub timeout: Option<Duration>,
    /// The blocks are compared with expected digests.
    pub is_verified: bool,
    pub objects: Option<&'a Arc<Exchange>>,
}

impl Hops<'_> {
    pub fn on_gpu(
        &self,
        route: &PipelineRoute,
        hashing: &Option<Arc<Hashing>>,
        unfit: Option<Arc<UnfitFlags>>,
    ) -> Result<Vec<Arc<dyn StreamHop>>> {
        let mut hops: Vec<Arc<dyn StreamHop>> = Vec::new();
        for hop in &route.gpu_hops {
            let gpu = self.engine.gpu()?.clone();
            let packed =
                self.query.is_packed().then(|| PackedCopy::new(self.query.ends, unfit.clone()));
            hops.push(Arc::new(GpuHop::new(
                gpu,
                hop.how,
                self.query.pools(),
                hashing.clone(),
                packed,
            )));
        }
        Ok(hops)
    }

    pub fn on_host(&self, route: &PipelineRoute) -> Result<Vec<Box<dyn HostHop>>> {
        let is_last_use = route.host_hops.len() == 1 && !route.hashes_moved_bytes();
        route.host_hops.iter().map(|hop| self.host_hop(hop, is_last_use)).collect()
    }

    /// `is_last_use` says that the CPU does not read what this hop writes.
    fn host_hop(&self, hop: &Hop<HostMove>, is_last_use: bool) -> Result<Box<dyn HostHop>> {
        Ok(match hop.how {
            HostMove::Copy => Box::new(CopyHop {
                workers: self.engine.workers()?.clone(),
                priority: self.priority,
                whole_bytes: if is_last_use { self.query.batch_bytes } else { 0 },
                request: self.request.clone(),
            }),
            HostMove::Read(engine) => Box::new(FileHop {
                whole_sectors: if let Waypoint::PackedSectors(sector) = hop.to {
                    Some(sector)
                } else {
                    None
                },
                ..self.file_hop(Direction::Read, engine)?
            }),
            HostMove::Write(engine) => Box::new(self.file_hop(Direction::Write, engine)?),
            HostMove::Peer(path) => Box::new(self.peer_hop(path)?),
            HostMove::Objects(end) => {
                let exchange = self.objects.expect("a pool of objects comes with an exchange");
                object::hop(
                    exchange,
                    end,
                    &self.query.ends[end as usize].kept().selection,
                    self.request,
                )
            }
            HostMove::Packing(end) => {
                let Blocks { pool, selection } = self.query.ends[end as usize];
                Box::new(PackingHop {
                    format: pool.packed().expect("that end is packed").format.clone(),
                    first_layer: selection.layers.start,
                    roles: selection.roles.len() as u32,
                    packs: end == End::Dst,
                    workers: self.engine.workers()?.clone(),
                    priority: self.priority,
                    request: self.request.clone(),
                })
            }
        })
    }

    fn file_hop(&self, direction: Direction, engine: FileEngine) -> Result<FileHop> {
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
            whole_sectors: None,
            priority: self.priority,
            is_verified: self.is_verified,
            request: self.request.clone(),
        })
    }

    fn peer_hop(&self, path: PeerPath) -> Result<PeerHop> {
        let remote = self.query.remote().expect("the hop has a peer at one end");
        let network = self.engine.network(remote.session.endpoint)?;
        network.watch_for_cancel(self.request);
        let packs_on_gpu = path.shares_device_slots || path.on_gpus && !path.local_in_place;
        let [src, dst] = self.query.ends;
        Ok(PeerHop {
            network: network.clone(),
            path,
            remote: remote.clone(),
            local: if path.pushes { src.pool.clone() } else { dst.pool.clone() },
            staging: self.engine.staging.host.clone(),
            gpu: if packs_on_gpu { Some(network.serve_gpu(self.engine.gpu()?)?) } else { None },
            priority: self.priority,
            timeout: self.timeout.unwrap_or(self.engine.peers()?.timeout(&remote.session)),
            request: self.request.clone(),
        })
    }
}
