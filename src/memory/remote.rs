//! Pools that lie in another process.

use super::late_pushes::LatePushes;
use super::range::Memory;
use super::storage::Storage;
use crate::error::{Error, Result};
use crate::sync::{PendingWrite, WriteWatch};
use parking_lot::Mutex;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

/// One import of a peer. Once it is lost it stays so, and another import makes another.
pub struct Session {
    /// Unique to one life of one context.
    pub agent: String,
    pub worker_id: u64,
    /// Otherwise it has the local transport.
    pub uses_nixl: bool,
    /// Set once each side is known to reach the other's slots on the GPU.
    pub shares_device_slots: AtomicBool,
    /// Which of its context's endpoints has the connection.
    pub endpoint: usize,
    pub late_pushes: Arc<LatePushes>,
    /// Its pushes that can write the peer's pools. They become late when it is lost, which happens under this lock.
    pushes: Mutex<Vec<WriteWatch>>,
    lost: OnceLock<Error>,
}

impl Session {
    pub fn new(
        agent: String,
        worker_id: u64,
        uses_nixl: bool,
        endpoint: usize,
        late_pushes: Arc<LatePushes>,
    ) -> Arc<Self> {
        let (shares_device_slots, pushes, lost) = Default::default();
        Arc::new(Self {
            agent,
            worker_id,
            uses_nixl,
            shares_device_slots,
            endpoint,
            late_pushes,
            pushes,
            lost,
        })
    }

    /// Call it before a push can write the peer's pool, and keep the result until it no longer can.
    pub fn begin_push(&self) -> Result<PendingWrite> {
        let mut pushes = self.pushes.lock();
        self.check()?;
        let write = PendingWrite::default();
        pushes.retain(WriteWatch::is_pending);
        pushes.push(write.watch());
        Ok(write)
    }

    /// Returns the error that its transfers get from now on, which has the first reason given.
    pub fn lose(&self, reason: impl fmt::Display) -> Error {
        let mut pushes = self.pushes.lock();
        pushes.drain(..).for_each(|push| self.late_pushes.note(push));
        self.lost.get_or_init(|| Error::Peer(format!("{self} is lost: {reason}"))).clone()
    }

    pub fn check(&self) -> Result<()> {
        self.lost.get().cloned().map_or(Ok(()), Err)
    }
}

impl fmt::Display for Session {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "peer {} ({})", self.worker_id, self.agent)
    }
}

#[derive(Clone)]
pub struct RemotePool {
    pub session: Arc<Session>,
    /// The owner's name for the pool.
    pub serial: u64,
    pub owner_storage: Storage,
    pub reach: Reach,
}

impl Memory {
    /// Addresses in a peer, which nothing here may read.
    pub fn remote(address: u64, size: u64) -> Self {
        Self::borrowed(Storage::Remote, address, size)
    }
}

/// How NIXL gets at a pool's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Only through staging on the host.
    Staged,
    InPlace,
    /// Through slots on its GPU. UCX would copy this memory itself through the host, and slowly.
    Packed,
}
