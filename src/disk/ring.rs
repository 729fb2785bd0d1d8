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
use rustix::event::PollFlags;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

/// The number of the ring entry that waits for submissions. Those of ops count from 0.
const WAKE_UP: u64 = u64::MAX;

/// Gets the batch back, and what is still to do of its ops.
type Done = Box<dyn FnOnce(Batch, Vec<Op>) + Send>;

pub struct Ring {
    submissions: Arc<Submissions>,
    thread: Option<JoinHandle<()>>,
}

struct Submitted {
    batch: Batch,
    done: Done,
}

/// The batches that the ring's thread has yet to take.
struct Submissions {
    /// `None` once the ring is closing.
    batches: Mutex<Option<Vec<Submitted>>>,
    event_fd: EventFd,
}

impl Ring {
    /// Fails where io_uring is missing, too old or forbidden.
    pub fn start() -> Result<Self> {
        let refused =
            |error: std::io::Error| Error::System(format!("io_uring is unavailable: {error}"));
        let ring = IoUring::new(4 * DEPTH as u32).map_err(refused)?;
        // Kernels too old to read and write through a ring also lack this call.
        ring.submitter().register_probe(&mut Probe::new()).map_err(refused)?;
        // A sandbox may allow making a ring and forbid using it.
        ring.submit().map_err(refused)?;
        let submissions = Arc::new(Submissions {
            batches: Mutex::new(Some(Vec::new())),
            event_fd: EventFd::new()?,
        });
        let shared = submissions.clone();
        let thread = background::spawn("kvlift-ring", move || Server::new(ring, shared).serve())?;
        Ok(Self { submissions, thread: Some(thread) })
    }

    /// # Safety
    /// As `Disk::spawn`. The batch has ops.
    pub unsafe fn spawn(&self, batch: Batch, done: impl FnOnce(Batch, Vec<Op>) + Send + 'static) {
        let submitted = Submitted { batch, done: Box::new(done) };
        self.submissions.batches.lock().get_or_insert_default().push(submitted);
        self.submissions.event_fd.raise();
    }
}

impl Drop for Ring {
    /// Work in flight keeps its `Disk`, so there is none now.
    fn drop(&mut self) {
        *self.submissions.batches.lock() = None;
        self.submissions.event_fd.raise();
        if let Some(thread) = self.thread.take()
            && !background::is_active()
        {
            background::join(thread);
        }
    }
}

/// A batch that has begun. Each op in flight shares it, and the last to end calls `done`.
struct ActiveBatch {
    batch: Batch,
    /// The first of its ops that is neither sent nor left for the threads.
    next: Cell<usize>,
    unfinished: RefCell<Vec<Op>>,
    done: Done,
}

impl ActiveBatch {
    /// The next op that the ring can do. Those that it skips are left for the threads.
    fn next_op(&self) -> Option<Op> {
        let end = self.batch.allowed_end_at_once().unwrap_or(0);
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

struct SentOp {
    active: Rc<ActiveBatch>,
    op: Op,
}

/// The state of the ring's thread.
struct Server {
    ring: IoUring,
    submissions: Arc<Submissions>,
    /// By priority, the highest first.
    waiting: [VecDeque<Rc<ActiveBatch>>; 3],
    /// By the number that each was submitted with.
    in_flight: Vec<Option<SentOp>>,
    load: Load,
}

impl Server {
    fn new(ring: IoUring, submissions: Arc<Submissions>) -> Self {
        Self {
            ring,
            submissions,
            waiting: Default::default(),
            in_flight: Vec::new(),
            load: Load::default(),
        }
    }

    fn serve(mut self) {
        self.watch_submissions();
        loop {
            for priority in [Priority::High, Priority::Normal, Priority::Low] {
                self.send(priority);
            }
            // The errors here are transient, such as a signal; what was not taken stays queued.
            if self.ring.submit_and_wait(1).is_err() {
                thread::sleep(Duration::from_micros(100));
            }
            let ended: Vec<_> = self.ring.completion().collect();
            for entry in ended {
                if entry.user_data() != WAKE_UP {
                    self.end_op(entry.user_data() as usize, entry.result());
                } else if !self.take_submissions() {
                    return;
                }
            }
        }
    }

    fn watch_submissions(&mut self) {
        let fd = Fd(self.submissions.event_fd.fd());
        let poll = opcode::PollAdd::new(fd, PollFlags::IN.bits() as u32);
        // SAFETY: a poll refers to no memory.
        unsafe { self.push(poll.build().user_data(WAKE_UP)) };
    }

    /// False if the ring is closing.
    fn take_submissions(&mut self) -> bool {
        self.submissions.event_fd.lower();
        let Some(batches) = self.submissions.batches.lock().as_mut().map(std::mem::take) else {
            return false;
        };
        for Submitted { batch, done } in batches {
            self.waiting[batch.priority as usize].push_back(Rc::new(ActiveBatch {
                batch,
                next: Cell::new(0),
                unfinished: RefCell::default(),
                done,
            }));
        }
        self.watch_submissions();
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
            let number = self.free_number();
            self.in_flight[number] = Some(SentOp { active, op });
            self.load.add(priority, &op);
            // SAFETY: `spawn`'s caller keeps the memory until `done`, which follows this op's end.
            unsafe { self.push(entry.user_data(number as u64)) };
        }
    }

    fn free_number(&mut self) -> usize {
        if let Some(number) = self.in_flight.iter().position(Option::is_none) {
            return number;
        }
        self.in_flight.push(None);
        self.in_flight.len() - 1
    }

    /// # Safety
    /// What the entry refers to stays valid until it has ended.
    unsafe fn push(&mut self, entry: squeue::Entry) {
        // SAFETY: the caller's contract is this call's.
        unsafe { self.ring.submission().push(&entry) }
            .expect("the ring has room for every priority's depth");
    }

    fn end_op(&mut self, number: usize, result: i32) {
        let SentOp { active, mut op } = self.in_flight[number].take().expect("each op ends once");
        self.load.remove(active.batch.priority, &op);
        op.advance(result.max(0) as u64);
        if op.size > 0 {
            active.unfinished.borrow_mut().push(op);
        }
        active.release();
    }
}
