//! File I/O: io_uring or NIXL for what they can take, and a pool of threads for everything else.

use super::batch::{Batch, IoFailure, Op};
use super::blocking::Runner;
use super::posix::Posix;
use super::ring::Ring;
use super::spans::Buffers;
use crate::error::Result;
use crate::sync::Workers;
use crate::sys::background;
use std::sync::Arc;

/// They spend their time waiting for the device, so this is a queue depth and not a core count.
const THREADS: usize = 16;
/// A thread takes at most this many ops, or spans of them, at a turn.
const GROUPS_PER_TASK: usize = 16;

/// What moves a batch, as its route chose. The threads finish whatever another leaves undone.
#[derive(Clone)]
pub enum IoEngine {
    Ring,
    Threads,
    Nixl(Arc<Posix>),
}

pub struct Disk {
    /// The ring, or why there is none.
    ring: Result<Ring>,
    threads: Workers,
    buffers: Arc<Buffers>,
}

impl Disk {
    pub fn start() -> Result<Self> {
        Ok(Self {
            ring: background::on_temporary_thread(Ring::start),
            threads: Workers::start("kvlift-io", THREADS)?,
            buffers: Arc::default(),
        })
    }

    pub fn check_ring(&self) -> Result<()> {
        self.ring.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Runs every op, whatever becomes of the others, checks the file, and then calls `done`.
    ///
    /// # Safety
    /// Until then the ops' memory is valid, and for a read nothing else uses it.
    pub unsafe fn spawn(
        self: &Arc<Self>,
        batch: Batch,
        engine: &IoEngine,
        done: impl FnOnce(Option<IoFailure>) + Send + 'static,
    ) {
        if batch.ops.is_empty() {
            return done(None);
        }
        let disk = self.clone();
        let finish = move |batch: Batch, undone: Vec<Op>| {
            if undone.is_empty() && batch.section.is_whole_at_once() {
                return done(None);
            }
            // SAFETY: the caller's contract is this call's.
            unsafe { disk.spawn_on_threads(batch, undone, done) }
        };
        // SAFETY: the caller's contract is these calls', and the batch has ops.
        unsafe {
            match (engine, &self.ring) {
                (IoEngine::Nixl(posix), _) => posix.spawn(batch, finish),
                (IoEngine::Ring, Ok(ring)) => ring.spawn(batch, finish),
                _ => {
                    let all = batch.ops.clone();
                    finish(batch, all)
                }
            }
        }
    }

    /// Runs `ops`, which are the batch's or parts of them, and concludes it.
    ///
    /// # Safety
    /// As `spawn`.
    unsafe fn spawn_on_threads(
        &self,
        batch: Batch,
        ops: Vec<Op>,
        done: impl FnOnce(Option<IoFailure>) + Send + 'static,
    ) {
        let priority = batch.priority;
        let runner = Arc::new(Runner::new(batch, ops, self.buffers.clone()));
        let groups = runner.group_count();
        let per_task = (groups / THREADS).clamp(1, GROUPS_PER_TASK);
        // With no op left there is still the check, which may wait for the disk.
        let tasks = groups.div_ceil(per_task).max(1);
        let shared = runner.clone();
        // SAFETY: the caller vouches for the memory, and each group is run once.
        let work = move |task: usize| unsafe {
            shared.run(task * per_task..groups.min((task + 1) * per_task))
        };
        self.threads.spawn(priority, tasks, work, move |result| done(runner.conclude(result)));
    }
}
