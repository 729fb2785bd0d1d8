//! The pollers and the workers.

use super::harness::{Count, any, checks, race};
use crate::primitives::mpsc;
use crate::primitives::thread;
use crate::sync::{Pace, Poller, Priority, Workers};
use std::sync::Arc;
use std::time::Duration;

checks! {
    a_poller_sees_every_item_through: 2000,
    a_sweep_may_drop_its_poller: 1000,
    every_task_runs_once: 2000,
    a_worker_may_drop_its_pool: 1000,
}

/// Returns whether it has ended.
type Item = Box<dyn FnMut() -> bool + Send>;

fn poller() -> Poller<Item> {
    let spin = any(&[Duration::ZERO, Duration::from_micros(300)]);
    // The naps are long, so that a lazy poller soon parks.
    let pace = Pace { spin, shortest_nap: Duration::from_millis(16) };
    Poller::start("", pace, |items: &mut Vec<Item>| items.retain_mut(|item| !item())).unwrap()
}

/// Watches an item that ends at its first or second look, and keeps `kept` until then.
fn watch(poller: &Poller<Item>, kept: impl Send + 'static) -> mpsc::Receiver<()> {
    let ((sender, ended), mut looks) = (mpsc::channel(), any(&[1, 2]));
    poller.watch(Box::new(move || {
        let _ = &kept;
        looks -= 1;
        looks == 0 && sender.send(()).is_ok()
    }));
    ended
}

fn a_poller_sees_every_item_through() {
    let poller = poller();
    let submit = || {
        thread::sleep(any(&[Duration::ZERO, Duration::from_millis(20)]));
        watch(&poller, ()).recv().unwrap();
    };
    race(&[&submit, &submit, &|| (0..2).for_each(|_| poller.sweep_now())]);
    let last = any(&[false, true]).then(|| watch(&poller, ()));
    drop(poller);
    last.inspect(|ended| ended.recv().expect("an item was dropped before it ended"));
}

fn a_sweep_may_drop_its_poller() {
    let (poller, gate) = (Arc::new(poller()), Count::default());
    let (inner, opened) = (poller.clone(), gate.clone());
    poller.watch(Box::new(move || {
        inner.sweep_now();
        opened.get() > 0
    }));
    let ended = watch(&poller, poller.clone());
    poller.sweep_now();
    gate.add();
    drop(poller);
    ended.recv().unwrap();
}

/// Queues a batch whose `done` drops `kept`. Returns the way to wait for it.
fn spawn<K: Send + 'static>(workers: &Workers, tasks: usize, kept: K) -> impl FnOnce() + use<K> {
    let runs: Vec<Count> = (0..tasks).map(|_| Count::default()).collect();
    let (seen, (sender, done)) = (runs.clone(), mpsc::channel());
    workers.spawn(
        any(&[Priority::High, Priority::Low]),
        tasks,
        move |task| assert_eq!(runs[task].add(), 0, "a task ran twice"),
        move |result| {
            assert!(seen.iter().all(|runs| runs.get() == 1), "done before every task was");
            drop(kept);
            sender.send(result).unwrap();
        },
    );
    move || assert_eq!(done.recv(), Ok(Ok(())))
}

fn every_task_runs_once() {
    let workers = Workers::start("", 2).unwrap();
    race(&[&|| spawn(&workers, 3, ())(), &|| spawn(&workers, any(&[0, 1, 2]), ())()]);
    // The drop must not wait for a task, which may be waiting for its caller.
    let (release, released) = mpsc::channel();
    if any(&[false, true]) {
        workers.call(Priority::Normal, move || released.recv().unwrap());
    }
    let last = spawn(&workers, any(&[0, 3]), ());
    drop(workers);
    let _ = release.send(());
    last();
}

fn a_worker_may_drop_its_pool() {
    let workers = Arc::new(Workers::start("", 2).unwrap());
    let batches = [1, 2].map(|tasks| spawn(&workers, tasks, workers.clone()));
    drop(workers);
    batches.into_iter().for_each(|wait| wait());
}
