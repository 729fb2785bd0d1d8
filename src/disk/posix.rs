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
    poller: Poller<Active>,
    backend: Arc<Shared>,
}

struct Shared {
    agent: Agent,
    _memory: Registration,
    /// A descriptor is registered while a batch that keeps it open is active.
    files: Mutex<HashMap<RawFd, Weak<Registration>>>,
}

struct Active {
    flights: Vec<(PendingIo, Op)>,
    file: Option<Arc<Registration>>,
    batch: Batch,
    unsent: std::vec::IntoIter<Op>,
    unfinished: Vec<Op>,
    backend: Arc<Shared>,
    done: Box<dyn FnOnce(Batch, Vec<Op>) + Send>,
}

impl Posix {
    pub fn start(library: Library, io_uring: bool) -> Result<Self> {
        let agent = background::aside(|| Agent::start(library, Backend::Posix { io_uring }))?;
        let (_memory, files) = (agent.register(Space::Host(0), EVERYWHERE)?, Mutex::default());
        Ok(Self {
            poller: Poller::start("kvlift-posix", PACE, sweep)?,
            backend: Arc::new(Shared { agent, _memory, files }),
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
        let (unsent, backend) = (batch.ops.clone().into_iter(), self.backend.clone());
        self.poller.watch(Active {
            flights: Vec::new(),
            file: None,
            batch,
            unsent,
            unfinished: Vec::new(),
            backend,
            done: Box::new(done),
        });
    }
}

impl Active {
    fn post(&mut self, op: Op) -> Result<PendingIo> {
        let Shared { agent, files, .. } = &*self.backend;
        let section = &self.batch.section;
        let fd = section.file.descriptor(section.direct.is_some());
        if self.file.is_none() {
            let mut files = files.lock();
            let known = files.get(&fd).and_then(Weak::upgrade);
            let file = known
                .map_or_else(|| agent.register(Space::File(fd), EVERYWHERE).map(Arc::new), Ok)?;
            files.insert(fd, Arc::downgrade(self.file.insert(file)));
        }
        let run = Run {
            local: (Space::Host(0), op.address),
            other: (Space::File(fd), op.offset),
            size: op.size,
        };
        // SAFETY: `spawn`'s caller keeps the memory until `done`, which follows this flight's end.
        unsafe { agent.post(self.batch.direction, &[run], agent.name()) }
    }
}

fn sweep(active: &mut Vec<Active>) {
    let mut load = Load::default();
    for Active { flights, batch, unfinished, .. } in active.iter_mut() {
        flights.retain(|(flight, op)| {
            !flight.has_ended().inspect_err(|_| unfinished.push(*op)).unwrap_or(true)
        });
        flights.iter().for_each(|(_, op)| load.add(batch.priority, op));
    }
    active.sort_by_key(|active| (active.batch.priority, active.flights.len()));
    for active in active.iter_mut() {
        if active.unsent.len() == 0 || !load.has_room(active.batch.priority) {
            continue;
        }
        let end = active.batch.admit_at_once().unwrap_or(0);
        while load.has_room(active.batch.priority)
            && let Some(op) = active.unsent.next()
        {
            if op.end() > end || !active.batch.is_plain(&op) {
                active.unfinished.push(op);
                continue;
            }
            load.add(active.batch.priority, &op);
            match active.post(op) {
                Ok(flight) => active.flights.push((flight, op)),
                Err(_) => active.unfinished.push(op),
            }
        }
    }
    for Active { file, batch, unfinished, done, .. } in
        active.extract_if(.., |active| active.flights.is_empty() && active.unsent.len() == 0)
    {
        drop(file);
        done(batch, unfinished);
    }
}
