//! The thread that a context's other threads descend from.
//!
//! A thread inherits its parent's cores, nice value, scheduling policy and signal mask. Ours start on
//! first use, which may be on a caller's thread that is bound to one core or runs at low priority,
//! and it takes a privilege to undo the latter. So this one starts with the context, and starts the rest.

use super::{background, signals};
use crate::error::{Error, Result, catch_panic};
use crate::primitives::mpsc;
use crate::primitives::thread::{self, JoinHandle};
use std::io;

/// It only starts threads, and a context should cost little until it is used.
const STACK_BYTES: usize = 256 << 10;

type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

pub struct Starter {
    /// `None` ends the thread.
    jobs: mpsc::Sender<Option<Job<'static>>>,
    thread: Option<JoinHandle<()>>,
}

impl Starter {
    pub fn new() -> Result<Self> {
        let (jobs, queue) = mpsc::channel::<Option<Job>>();
        let serve = move || {
            while let Ok(Some(job)) = queue.recv() {
                job();
            }
        };
        let builder = thread::Builder::new().name("kvlift-starter".into()).stack_size(STACK_BYTES);
        let thread = signals::blocked(|| builder.spawn(serve)).map_err(refused)?;
        Ok(Self { jobs, thread: Some(thread) })
    }

    /// Runs `work` on a new thread of ours, and waits for it. The threads that it starts, also those
    /// inside CUDA or NIXL, then inherit nothing from the caller.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let in_background = background::is_active();
        let body =
            move || catch_panic(|| if in_background { background::scope(work) } else { work() });
        thread::scope(|scope| {
            let thread =
                self.start(|| thread::Builder::new().spawn_scoped(scope, body)).map_err(refused)?;
            thread.join().expect("the thread catches its panics")
        })
    }

    /// Has the starter call `spawn`. That only starts a thread, so no caller waits long for another.
    pub fn start<H: Send>(&self, spawn: impl FnOnce() -> io::Result<H> + Send) -> io::Result<H> {
        let (reply, answer) = mpsc::channel();
        let job: Job = Box::new(move || drop(reply.send(spawn())));
        // SAFETY: only the lifetime changes. This call returns once the job has dropped `reply`, after
        // its last use of anything borrowed.
        let job = unsafe { std::mem::transmute::<Job, Job<'static>>(job) };
        drop(self.jobs.send(Some(job)));
        answer.iter().last().expect("the starter runs every job")
    }
}

fn refused(error: io::Error) -> Error {
    Error::System(format!("could not start a thread: {error}"))
}

impl Drop for Starter {
    fn drop(&mut self) {
        drop(self.jobs.send(None));
        if let Some(thread) = self.thread.take() {
            background::join(thread);
        }
    }
}
