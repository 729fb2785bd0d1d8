//! The threads that copy and hash host memory.
//!
//! Work comes as batches of short, numbered tasks. Batches take turns task by task, so a small
//! transfer that holds a stream never waits for a large one to end; work-stealing pools finish
//! what they have started first. Tasks must not call CUDA, since streams wait for them.

use super::background;
use crate::error::{Result, catch_panic};
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

pub struct Workers {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Arc<Batch>>,
    busy: usize,
    closing: bool,
}

struct Batch {
    tasks: usize,
    next: AtomicUsize,
    work: Box<dyn Fn(usize) + Send + Sync>,
    progress: Mutex<Progress>,
}

struct Progress {
    left: usize,
    result: Result<()>,
    done: Option<Box<dyn FnOnce(Result<()>) + Send>>,
}

impl Batch {
    /// Runs the next task; false if all have been taken.
    fn step(&self) -> bool {
        let task = self.next.fetch_add(1, Ordering::Relaxed);
        if task >= self.tasks {
            return false;
        }
        let result = catch_panic(|| {
            (self.work)(task);
            Ok(())
        });
        let mut progress = self.progress.lock();
        progress.left -= 1;
        if progress.result.is_ok() {
            progress.result = result;
        }
        if progress.left == 0
            && let Some(done) = progress.done.take()
        {
            let result = progress.result.clone();
            drop(progress);
            done(result);
        }
        true
    }
}

impl Workers {
    pub fn start(count: usize) -> Result<Self> {
        let mut workers = Self { shared: Arc::default(), threads: Vec::new() };
        for _ in 0..count {
            let shared = workers.shared.clone();
            workers.threads.push(background::spawn("kvlift-worker", move || shared.serve())?);
        }
        Ok(workers)
    }

    /// Queues `work(0)` to `work(tasks - 1)`. `done` is called once, when all have ended.
    pub fn spawn(
        &self,
        tasks: usize,
        work: impl Fn(usize) + Send + Sync + 'static,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        self.enqueue(tasks, tasks, Box::new(work), Box::new(done));
    }

    /// As `spawn`, but the calling thread takes part and returns when all tasks have ended.
    pub fn run(&self, tasks: usize, work: impl Fn(usize) + Send + Sync + 'static) -> Result<()> {
        let (sender, receiver) = mpsc::sync_channel(1);
        let done = move |result| drop(sender.send(result));
        let batch = self.enqueue(tasks, tasks.saturating_sub(1), Box::new(work), Box::new(done));
        while batch.as_ref().is_some_and(|batch| batch.step()) {}
        receiver.recv().expect("every batch reports its end")
    }

    fn enqueue(
        &self,
        tasks: usize,
        helpers: usize,
        work: Box<dyn Fn(usize) + Send + Sync>,
        done: Box<dyn FnOnce(Result<()>) + Send>,
    ) -> Option<Arc<Batch>> {
        if tasks == 0 {
            done(Ok(()));
            return None;
        }
        let progress = Mutex::new(Progress { left: tasks, result: Ok(()), done: Some(done) });
        let batch = Arc::new(Batch { tasks, next: AtomicUsize::new(0), work, progress });
        for _ in 0..helpers.min(self.threads.len()) {
            self.shared.state.lock().queue.push_back(batch.clone());
            self.shared.wake.notify_one();
        }
        Some(batch)
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            let Some(batch) = state.queue.pop_front() else {
                if state.closing {
                    return;
                }
                self.wake.wait(&mut state);
                continue;
            };
            state.busy += 1;
            drop(state);
            let unfinished = batch.step().then_some(batch);
            state = self.state.lock();
            state.busy -= 1;
            state.queue.extend(unfinished);
        }
    }
}

impl Drop for Workers {
    /// Idle threads are joined. Busy ones finish the queue and then end by themselves.
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.closing = true;
        let idle = state.busy == 0 && state.queue.is_empty();
        drop(state);
        self.shared.wake.notify_all();
        if idle {
            self.threads.drain(..).for_each(background::join);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn every_task_runs_once_and_a_panic_fails_only_its_batch() {
        let workers = Workers::start(3).unwrap();
        let failed = workers.run(9, |task| assert!(task != 4, "task four"));
        assert_eq!(failed, Err(Error::Internal("task four".into())));

        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        workers.run(100, move |task| record.lock().push(task)).unwrap();
        seen.lock().sort_unstable();
        assert_eq!(*seen.lock(), (0..100).collect::<Vec<_>>());
    }

    #[test]
    fn a_small_batch_overtakes_a_large_one_and_both_outlive_the_pool() {
        let workers = Workers::start(1).unwrap();
        let (ended, order) = mpsc::channel();
        let gate = Arc::new(Mutex::new(()));
        let closed = gate.lock();
        for (name, tasks) in [("large", 50), ("small", 2)] {
            let (gate, ended) = (gate.clone(), ended.clone());
            workers.spawn(tasks, move |_| drop(gate.lock()), move |_| ended.send(name).unwrap());
        }
        drop((workers, closed, ended));
        assert_eq!(order.iter().collect::<Vec<_>>(), ["small", "large"]);
    }
}
