//! A pool of threads, for copying and hashing host memory and for blocking I/O.
//!
//! Work comes as groups of short, numbered tasks. Groups of one priority take turns task by
//! task, so a small transfer never waits for a large one to end; work-stealing pools finish what
//! they have started first.

use super::priority::{Priority, PriorityQueue};
use crate::error::{Result, catch_panic};
use crate::primitives::atomic::{AtomicUsize, Ordering};
use crate::primitives::thread::JoinHandle;
use crate::primitives::{Condvar, Mutex};
use crate::sys::background;
use std::sync::Arc;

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
    queue: PriorityQueue<Arc<TaskGroup>>,
    busy: usize,
    closing: bool,
}

struct TaskGroup {
    priority: Priority,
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

impl TaskGroup {
    /// Runs the next task, if there is one. Returns whether any is left to take.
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
        task + 1 < self.tasks
    }
}

impl Workers {
    pub fn start(name: &str, count: usize) -> Result<Self> {
        let mut workers = Self { shared: Arc::default(), threads: Vec::new() };
        for _ in 0..count {
            let shared = workers.shared.clone();
            workers.threads.push(background::spawn(name, move || shared.serve())?);
        }
        Ok(workers)
    }

    /// Queues `work(0)` to `work(tasks - 1)`. `done` is called once, when all have ended, which
    /// with no tasks is at once. It must not panic.
    pub fn spawn(
        &self,
        priority: Priority,
        tasks: usize,
        work: impl Fn(usize) + Send + Sync + 'static,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        if tasks == 0 {
            return done(Ok(()));
        }
        let progress =
            Mutex::new(Progress { left: tasks, result: Ok(()), done: Some(Box::new(done)) });
        let group = Arc::new(TaskGroup {
            priority,
            tasks,
            next: AtomicUsize::new(0),
            work: Box::new(work),
            progress,
        });
        for _ in 0..tasks.min(self.threads.len()) {
            self.shared.state.lock().queue.push(priority, group.clone());
            self.shared.wake.notify_one();
        }
    }

    /// Queues one call, which must not panic.
    pub fn call(&self, priority: Priority, call: impl FnOnce() + Send + 'static) {
        self.spawn(priority, 1, drop, |_| call());
    }
}

impl Shared {
    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            let Some(group) = state.queue.pop() else {
                if state.closing {
                    return;
                }
                self.wake.wait(&mut state);
                continue;
            };
            state.busy += 1;
            drop(state);
            let unfinished = group.step().then_some(group);
            state = self.state.lock();
            state.busy -= 1;
            if let Some(group) = unfinished {
                state.queue.push(group.priority, group);
            }
        }
    }
}

impl Drop for Workers {
    /// Idle threads are joined. Busy ones finish the queue and then end by themselves.
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        state.closing = true;
        let idle = state.busy == 0 && state.queue.peek().is_none();
        drop(state);
        self.shared.wake.notify_all();
        if idle {
            self.threads.drain(..).for_each(background::join);
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::error::Error;
    use std::sync::mpsc;

    fn run(
        workers: &Workers,
        tasks: usize,
        work: impl Fn(usize) + Send + Sync + 'static,
    ) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        workers.spawn(Priority::Normal, tasks, work, move |result| sender.send(result).unwrap());
        receiver.recv().unwrap()
    }

    #[test]
    fn every_task_runs_once_and_a_panic_fails_only_its_batch() {
        let workers = Workers::start("test", 3).unwrap();
        let failed = run(&workers, 9, |task| assert!(task != 4, "task four"));
        assert!(matches!(failed, Err(Error::Internal(text)) if text.starts_with("task four")));

        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        run(&workers, 100, move |task| record.lock().push(task)).unwrap();
        seen.lock().sort_unstable();
        assert_eq!(*seen.lock(), (0..100).collect::<Vec<_>>());
    }

    #[test]
    fn batches_end_by_priority_then_by_size_and_outlive_the_pool() {
        let workers = Workers::start("test", 1).unwrap();
        let (ended, order) = mpsc::channel();
        let gate = Arc::new(Mutex::new(()));
        let closed = gate.lock();
        let batches = [
            ("large", Priority::Normal, 50),
            ("low", Priority::Low, 1),
            ("small", Priority::Normal, 2),
            ("high", Priority::High, 99),
        ];
        for (name, priority, tasks) in batches {
            let (gate, ended) = (gate.clone(), ended.clone());
            workers.spawn(
                priority,
                tasks,
                move |_| drop(gate.lock()),
                move |_| ended.send(name).unwrap(),
            );
        }
        drop((workers, closed, ended));
        assert_eq!(order.iter().collect::<Vec<_>>(), ["high", "small", "large", "low"]);
    }
}
