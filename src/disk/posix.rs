//! Reads and writes through NIXL's POSIX backend. Each op is a request of its own, since NIXL says
//! only whether all of a request succeeded. Some versions call a read past the file's end a success;
//! the check that ends every batch finds that the file is short.

use super::batch::{Batch, Op};
use super::load::Load;
use crate::error::Result;
use crate::sync::{Pace, Poller};
use crate::sys::background;
use crate::sys::nixl::{Agent, Backend, Library, PendingIo, Registration, Run, Space};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::os::fd::RawFd;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// This backend pins nothing, so one registration covers any buffer or offset.
const EVERYWHERE: std::ops::Range<u64> = 0..i64::MAX as u64;
const PACE: Pace =
    Pace { spin: Duration::from_micros(100), shortest_nap: Duration::from_micros(20) };

pub struct Posix {
    poller: Poller<ActiveBatch>,
    backend: Arc<Shared>,
}

struct Shared {
    agent: Agent,
    _memory: Registration,
    /// A descriptor is registered while a batch that keeps it open is active.
    files: Mutex<HashMap<RawFd, Weak<Registration>>>,
}

struct PostedOp {
    io: PendingIo,
    op: Op,
}

struct ActiveBatch {
    in_flight: Vec<PostedOp>,
    file: Option<Arc<Registration>>,
    batch: Batch,
    unsent: std::vec::IntoIter<Op>,
    unfinished: Vec<Op>,
    backend: Arc<Shared>,
    done: Box<dyn FnOnce(Batch, Vec<Op>) + Send>,
}

impl Posix {
    pub fn start(library: Library, io_uring: bool) -> Result<Self> {
        let agent =
            background::on_temporary_thread(|| Agent::start(library, Backend::Posix { io_uring }))?;
        let memory = agent.register(Space::Host(0), EVERYWHERE)?;
        Ok(Self {
            poller: Poller::start("kvlift-posix", PACE, sweep)?,
            backend: Arc::new(Shared { agent, _memory: memory, files: Mutex::default() }),
        })
    }

    /// `done` gets the batch back, and the ops that failed or were left out.
    ///
    /// # Safety
    /// As `Disk::spawn`.
    pub(super) unsafe fn spawn(
        &self,
        batch: Batch,
        done: impl FnOnce(Batch, Vec<Op>) + Send + 'static,
    ) {
        let unsent = batch.ops.clone().into_iter();
        self.poller.watch(ActiveBatch {
            in_flight: Vec::new(),
            file: None,
            batch,
            unsent,
            unfinished: Vec::new(),
            backend: self.backend.clone(),
            done: Box::new(done),
        });
    }
}

impl ActiveBatch {
    fn post(&mut self, op: Op) -> Result<PendingIo> {
        let Shared { agent, files, .. } = &*self.backend;
        let section = &self.batch.section;
        let fd = section.file.descriptor(section.direct.is_some());
        if self.file.is_none() {
            let mut files = files.lock();
            let file = match files.get(&fd).and_then(Weak::upgrade) {
                Some(known) => known,
                None => Arc::new(agent.register(Space::File(fd), EVERYWHERE)?),
            };
            files.insert(fd, Arc::downgrade(self.file.insert(file)));
        }
        let run = Run {
            local: (Space::Host(0), op.address),
            other: (Space::File(fd), op.offset),
            size: op.size,
        };
        // SAFETY: `spawn`'s caller keeps the memory until `done`, which follows this op's end.
        unsafe { agent.post(self.batch.direction, &[run], agent.name()) }
    }

    /// Forgets the ops that have ended, and keeps those that failed for the threads.
    fn collect_ended(&mut self) {
        self.in_flight.retain(|posted| match posted.io.has_ended() {
            Ok(has_ended) => !has_ended,
            Err(_) => {
                self.unfinished.push(posted.op);
                false
            }
        });
    }

    /// Posts as many ops as `load` has room for.
    fn post_more(&mut self, load: &mut Load) {
        let priority = self.batch.priority;
        if self.unsent.len() == 0 || !load.has_room(priority) {
            return;
        }
        let end = self.batch.allowed_end_at_once().unwrap_or(0);
        while load.has_room(priority)
            && let Some(op) = self.unsent.next()
        {
            if op.end() > end || !self.batch.is_plain(&op) {
                self.unfinished.push(op);
                continue;
            }
            load.add(priority, &op);
            match self.post(op) {
                Ok(io) => self.in_flight.push(PostedOp { io, op }),
                Err(_) => self.unfinished.push(op),
            }
        }
    }

    fn has_ended(&self) -> bool {
        self.in_flight.is_empty() && self.unsent.len() == 0
    }
}

fn sweep(batches: &mut Vec<ActiveBatch>) {
    let mut load = Load::default();
    for active in batches.iter_mut() {
        active.collect_ended();
        for posted in &active.in_flight {
            load.add(active.batch.priority, &posted.op);
        }
    }
    batches.sort_by_key(|active| (active.batch.priority, active.in_flight.len()));
    for active in batches.iter_mut() {
        active.post_more(&mut load);
    }
    for ActiveBatch { file, batch, unfinished, done, .. } in
        batches.extract_if(.., |active| active.has_ended())
    {
        drop(file);
        done(batch, unfinished);
    }
}
