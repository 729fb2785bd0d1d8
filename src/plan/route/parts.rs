//! Groups the copies of a batch into parts. Those of one part share an executor, its staging and its
//! launches.

use super::choice::{Executor, Route};
use super::gpu::GpuDirection;
use super::query::RouteQuery;
use crate::plan::copies::Plan;
use std::sync::Arc;

/// One copy of an operation, with its plan and its route.
pub struct Routed<'a> {
    /// Its index in the batch.
    pub index: usize,
    pub query: RouteQuery<'a>,
    pub plan: Plan,
    pub route: Route,
}

/// What the copies of a part have in common. Parts start in this order, so that those which may find
/// no staging come first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum PartKind {
    Pipeline {
        is_blocking: bool,
        gpu_direction: Option<GpuDirection>,
        is_staged: bool,
        /// By the address of its session.
        peer: Option<usize>,
        calls_cuda: bool,
    },
    Gpu(GpuDirection),
    Host,
    /// By the copy's index.
    Alone(usize),
}

impl Routed<'_> {
    /// The address of its peer's session, if it has a peer.
    pub fn peer(&self) -> Option<usize> {
        self.query.remote().map(|remote| Arc::as_ptr(&remote.session).addr())
    }

    fn kind(&self) -> PartKind {
        match &self.route.executor {
            Executor::Pipeline(route) => PartKind::Pipeline {
                is_blocking: self.route.blocking,
                gpu_direction: route.gpu_direction(),
                is_staged: route.slot_bytes.is_some(),
                peer: self.peer(),
                calls_cuda: route.peer_path().is_some_and(|path| path.calls_cuda),
            },
            Executor::Gpu(copy) => PartKind::Gpu(copy.direction),
            Executor::Host => PartKind::Host,
            Executor::GpuChecksum | Executor::Nixl(_) => PartKind::Alone(self.index),
        }
    }
}

/// Each part has at least one copy, in the batch's order.
pub fn into_parts(mut copies: Vec<Routed>) -> Vec<Vec<Routed>> {
    if copies.windows(2).all(|pair| pair[0].kind() == pair[1].kind()) {
        return vec![copies];
    }
    copies.sort_by_cached_key(Routed::kind);
    let mut parts: Vec<Vec<Routed>> = Vec::new();
    for copy in copies {
        match parts.last_mut() {
            Some(part) if part[0].kind() == copy.kind() => part.push(copy),
            _ => parts.push(vec![copy]),
        }
    }
    parts
}
