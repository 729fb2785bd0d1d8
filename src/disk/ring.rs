//! Aligned, direct reads and writes through one io_uring, on a thread of its own.
//! Batches of one priority take turns op by op.

use super::batch::{Batch, Op};
use super::limits::DEPTH;
use super::load::Load;
use crate::error::{Error, Result};
use crate::primitives::thread::JoinHandle;
use crate::sync::Priority;
use crate::sys::background;
use crate::sys::event_fd::EventFd;
use crate::sys::file::Direction;
use io_uring::{IoUring, Probe, opcode, squeue, types::Fd};
use parking_lot::Mutex;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

const WAKE_UP: u64 = u64::MAX;

/// Gets the batch back, and what is still to do of its ops.
type Done = Box<dyn FnOnce(Batch, Vec<Op>) + Send>;

pub struct Ring {
    inbox: Arc<Inbox>,
    thread: Option<JoinHandle<()>>,
}

struct Inbox {
    /// `None` once the ring is closing.
    batches: Mutex<Option<Vec<(Batch, Done)>>>,
    event_fd: EventFd,
}

impl Ring {
    /// Fails where io_uring is missing, too old or forbidden.
    pub fn start() -> Result<Self> {
        let refused =
            |error: std::io::Error| Error::System(format!("io_uring is unavailable: {error}"));
        let (ring, mut probe) = (IoUring::new(4 * DEPTH as u32).map_err(refused)?, Probe::new());
        ring.submitter().register_probe(&mut probe).map_err(refused)?;
        // A sandbox may allow making a ring and forbid using it.
        ring.submit().map_err(refused)?;
        let inbox =
            Arc::new(Inbox { batches: Mutex::new(Some(Vec::new())), event_fd: EventFd::new()? });
        let served = inbox.clone();
        let thread = background::spawn("kvlift-ring", move || {
            let load = Default::default();
            Server { ring, inbox: served, waiting: Default::default(), flights: Vec::new(), load }
                .serve();
        })?;
        Ok(Self { inbox, thread: Some(thread) })
    }

    /// # Safety
    /// As `Disk::spawn`. The batch has ops.
    pub unsafe fn spawn(&self, batch: Batch, done: impl FnOnce(Batch, Vec<Op>) + Send + 'static) {
        self.inbox.batches.lock().get_or_insert_default().push((batch, Box::new(done)));
        self.inbox.event_fd.raise();
    }
}

impl Drop for Ring {
    /// Work in flight keeps its `Disk`, so there is none now.
    fn drop(&mut self) {
        *self.inbox.batches.lock() = None;
        self.inbox.event_fd.raise();
        if let Some(thread) = self.thread.take().filter(|_| !background::is_active()) {
            background::join(thread);
        }
    }
}

/// A batch that has begun. The last of its ops to end takes it apart.
struct Active {
    batch: Batch,
    /// The first of its ops that is neither sent nor passed on.
    next: Cell<usize>,
    unfinished: RefCell<Vec<Op>>,
    done: Done,
}

impl Active {
    /// The next op that the ring can do. Those before it are passed on.
    fn next_op(&self) -> Option<Op> {
        let end = self.batch.admit_at_once().unwrap_or(0);
        while let Some(op) = self.batch.ops.get(self.next.get()).copied() {
            self.next.set(self.next.get() + 1);
            if op.end() <= end && self.batch.is_plain(&op) {
                return Some(op);
            }
            self.unfinished.borrow_mut().push(op);
        }
        None
    }

    /// Ends the batch, if nothing else of it is waiting or in flight.
    fn release(self: Rc<Self>) {
        if let Some(Self { batch, unfinished, done, .. }) = Rc::into_inner(self) {
            done(batch, unfinished.into_inner());
        }
    }
}

struct Server {
    ring: IoUring,
    inbox: Arc<Inbox>,
    /// By priority, the highest first.
    waiting: [VecDeque<Rc<Active>>; 3],
    /// By the number that each was submitted with.
    flights: Vec<Option<(Rc<Active>, Op)>>,
    load: Load,
}

impl Server {
    fn serve(mut self) {
        self.listen();
        loop {
            [Priority::High, Priority::Normal, Priority::Low]
                .into_iter()
                .for_each(|priority| self.send(priority));
            // The errors here are passing ones, such as a signal; what was not taken stays queued.
            if self.ring.submit_and_wait(1).is_err() {
                thread::sleep(Duration::from_micros(100));
            }
            let ended: Vec<_> =
                self.ring.completion().map(|entry| (entry.user_data(), entry.result())).collect();
            for (number, result) in ended {
                if number != WAKE_UP {
                    self.land(number as usize, result);
                } else if !self.take_in() {
                    return;
                }
            }
        }
    }

    fn listen(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.inbox.event_fd.fd()), libc::POLLIN as u32);
        // SAFETY: a poll refers to no memory.
        unsafe { self.push(poll.build().user_data(WAKE_UP)) };
    }

    /// False if the ring is closing.
    fn take_in(&mut self) -> bool {
        self.inbox.event_fd.lower();
        let Some(batches) = self.inbox.batches.lock().as_mut().map(std::mem::take) else {
            return false;
        };
        for (batch, done) in batches {
            self.waiting[batch.priority as usize].push_back(Rc::new(Active {
                batch,
                next: Cell::new(0),
                unfinished: RefCell::default(),
                done,
            }));
        }
        self.listen();
        true
    }

    fn send(&mut self, priority: Priority) {
        while self.load.has_room(priority)
            && let Some(active) = self.waiting[priority as usize].pop_front()
        {
            let Some(op) = active.next_op() else {
                active.release();
                continue;
            };
            let Batch { ref section, direction, .. } = active.batch;
            let fd = Fd(section.file.descriptor(section.direct.is_some()));
            let entry = match direction {
                Direction::Read => opcode::Read::new(fd, op.address as *mut u8, op.size as u32)
                    .offset(op.offset)
                    .build(),
                Direction::Write => opcode::Write::new(fd, op.address as *const u8, op.size as u32)
                    .offset(op.offset)
                    .build(),
            };
            if active.next.get() < active.batch.ops.len() {
                self.waiting[priority as usize].push_back(active.clone());
            }
            let number = self.flights.iter().position(Option::is_none).unwrap_or_else(|| {
                self.flights.push(None);
                self.flights.len() - 1
            });
            self.flights[number] = Some((active, op));
            self.load.add(priority, &op);
            // SAFETY: `spawn`'s caller keeps the memory until `done`, which follows this op's end.
            unsafe { self.push(entry.user_data(number as u64)) };
        }
    }

    /// # Safety
    /// What the entry refers to stays valid until it has ended.
    unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller's contract is this call's.
        unsafe { self.ring.submission().push(&entry) }
            .expect("the ring has room for every priority's depth");
    }

    fn land(&mut self, number: usize, result: i32) {
        let (active, mut op) = self.flights[number].take().expect("each op ends once");
        self.load.remove(active.batch.priority, &op);
        op.advance(result.max(0) as u64);
        if op.size > 0 {
            active.unfinished.borrow_mut().push(op);
        }
        active.release();
    }
}
