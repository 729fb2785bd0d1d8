//! A pipeline's hop between this process and a peer's pool.

use super::exchange::{Exchange, ExchangeFailure, Local, Task, Terms, Wire};
use super::message::Packing;
use super::network::Network;
use super::slots::ServedGpu;
use crate::error::Result;
use crate::memory::{Pool, RemotePool};
use crate::plan::{Leg, PeerPath, Strided};
use crate::request::Request;
use crate::staging::{HostHop, HostStaging, LegDone, LegFailure};
use crate::sync::Priority;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub struct PeerHop {
    pub network: Arc<Network>,
    pub path: PeerPath,
    pub remote: RemotePool,
    /// The pool at our end.
    pub local: Arc<Pool>,
    /// Owns the pipeline's slots.
    pub staging: Arc<HostStaging>,
    /// Present if our end is packed on the GPU.
    pub gpu: Option<Arc<ServedGpu>>,
    pub priority: Priority,
    /// How long the peer may take over each answer.
    pub timeout: Duration,
    pub request: Arc<Request>,
}

/// A leg, cut where it passes through the exchange's slots. An address in a slot, ours or the
/// owner's, counts from the slot's start.
struct SplitLeg {
    /// From one process to the other.
    wire: Vec<Strided>,
    /// Between the owner's pool and its slot, if it needs one.
    at_owner: Option<Vec<Strided>>,
    /// Between our end and our slot, if it needs one.
    at_home: Option<Vec<Strided>>,
}

impl SplitLeg {
    fn new(path: PeerPath, leg: &Leg) -> Self {
        let Leg { chunk, from, to, .. } = leg;
        let packed = chunk.packed(0, Some(path.mirrored));
        let sender_packs = if path.pushes { path.own_slot } else { !path.remote_in_place };
        let receiver_unpacks = if path.pushes { !path.remote_in_place } else { path.own_slot };
        let wire_from = if sender_packs { &packed } else { from };
        let wire_to = if receiver_unpacks { &packed } else { to };
        let wire = chunk.copies(wire_from, wire_to);
        let packing = sender_packs.then(|| chunk.copies(from, &packed));
        let unpacking = receiver_unpacks.then(|| chunk.copies(&packed, to));
        if path.pushes {
            Self { wire, at_home: packing, at_owner: unpacking }
        } else {
            Self { wire, at_owner: packing, at_home: unpacking }
        }
    }
}

impl HostHop for PeerHop {
    fn check(&self) -> Result<()> {
        self.remote.session.check()
    }

    unsafe fn start(&self, leg: Leg, slot: Range<u64>, done: LegDone) {
        let SplitLeg { wire: copies, at_owner, at_home } = SplitLeg::new(self.path, &leg);
        let local = match at_home {
            Some(copies) => Local::Slot(
                copies,
                self.gpu.clone().map(|gpu| (gpu, Arc::new(self.local.extend_use()))),
            ),
            None if self.path.local_in_place => Local::Pool(self.local.extend_use()),
            None => Local::Staging(self.staging.clone(), slot),
        };
        let at_owner = at_owner.map(|copies| Packing { copies, on_gpu: self.path.on_gpus });
        let wire = Wire { pool: self.remote.serial, copies, at_owner, local };
        let task = if self.path.pushes { Task::Push(wire) } else { Task::Pull(wire) };
        let terms = Terms {
            priority: self.priority,
            timeout: self.timeout,
            request: Some(self.request.clone()),
        };
        let ended = |result: Result<(), ExchangeFailure>| {
            done(result.map_err(|failure| LegFailure::Chunk {
                error: failure.error,
                late_write: failure.unsettled,
            }))
        };
        // SAFETY: a route's legs lie within the pools and the slot, which the caller vouches for.
        self.network
            .submit(unsafe { Exchange::new(self.remote.session.clone(), task, terms, ended) });
    }
}
