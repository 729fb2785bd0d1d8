//! Watching for things that cannot wake a thread: CUDA events and flags that a stream writes.

use crate::error::Result;
use crate::primitives::Instant;
use crate::primitives::thread::{self, JoinHandle};
use crate::primitives::{Condvar, Mutex};
use crate::sys::background;
use std::sync::Arc;
use std::time::Duration;

/// How often to look. Naps grow with the time waited, so a wait overshoots by a sixty-fourth at
/// most and a long one costs almost no CPU.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Look without sleeping for this long.
    pub spin: Duration,
    pub shortest_nap: Duration,
}

const LONGEST_NAP: Duration = Duration::from_millis(16);

impl Pace {
    /// The nap to take after `waited` with no news, if any.
    pub fn nap(self, waited: Duration) -> Option<Duration> {
        (waited >= self.spin).then(|| (waited / 64).clamp(self.shortest_nap, LONGEST_NAP))
    }

    /// Takes that nap, or else only lets other threads run.
    pub fn pause(self, waited: Duration) {
        match self.nap(waited) {
            Some(nap) => thread::sleep(nap),
            None => thread::yield_now(),
        }
    }

    /// A poller that spins is one whose latency matters, so each new item wakes it.
    fn is_eager(self) -> bool {
        !self.spin.is_zero()
    }
}

/// A thread that sweeps a list until it is empty, and sleeps while it is.
pub struct Poller<T> {
    shared: Arc<Shared<T>>,
    thread: Option<JoinHandle<()>>,
}

struct Shared<T> {
    arrivals: Mutex<Arrivals<T>>,
    wake: Condvar,
    watched: Mutex<Vec<T>>,
    sweep: fn(&mut Vec<T>),
    pace: Pace,
}

struct Arrivals<T> {
    items: Vec<T>,
    /// The thread has nothing to watch, and sleeps until it is woken.
    parked: bool,
    closing: bool,
}

/// An empty poller keeps looking for this long, which spares a busy submitter the wake-up call.
const LINGER: Duration = Duration::from_millis(20);

impl<T: Send + 'static> Poller<T> {
    /// `sweep` removes the items that have ended. It gets them oldest first, and must not panic.
    pub fn start(name: &str, pace: Pace, sweep: fn(&mut Vec<T>)) -> Result<Self> {
        let arrivals = Mutex::new(Arrivals { items: Vec::new(), parked: false, closing: false });
        let shared = Arc::new(Shared {
            arrivals,
            wake: Condvar::new(),
            watched: Mutex::default(),
            sweep,
            pace,
        });
        let served = shared.clone();
        Ok(Self { shared, thread: Some(background::spawn(name, move || served.serve())?) })
    }

    pub fn watch(&self, item: T) {
        let mut arrivals = self.shared.arrivals.lock();
        arrivals.items.push(item);
        if arrivals.parked || self.shared.pace.is_eager() {
            self.shared.wake.notify_one();
        }
    }

    /// Sweeps on the calling thread. Does nothing from background code, which may be a sweep.
    pub fn sweep_now(&self) {
        if !background::is_active() {
            background::scope(|| self.shared.sweep_once());
        }
    }
}

impl<T> Shared<T> {
    /// Returns whether anything arrived or ended.
    fn sweep_once(&self) -> bool {
        let mut watched = self.watched.lock();
        let old = watched.len();
        watched.append(&mut self.arrivals.lock().items);
        let all = watched.len();
        (self.sweep)(&mut watched);
        old != all || watched.len() != all
    }

    fn serve(&self) {
        let mut last_news = Instant::now();
        loop {
            if self.sweep_once() {
                last_news = Instant::now();
            }
            // Both locks, so that `sweep_now` cannot move an item out of sight between the looks.
            let watched = self.watched.lock();
            let mut arrivals = self.arrivals.lock();
            let idle = watched.is_empty() && arrivals.items.is_empty();
            drop(watched);
            let waited = last_news.elapsed();
            if idle && arrivals.closing {
                return;
            } else if idle && (waited >= LINGER || self.pace.is_eager()) {
                arrivals.parked = true;
                self.wake.wait(&mut arrivals);
                arrivals.parked = false;
            } else if !arrivals.items.is_empty() && self.pace.is_eager() {
                continue;
            } else if let Some(nap) = self.pace.nap(waited) {
                self.wake.wait_for(&mut arrivals, nap);
            } else {
                drop(arrivals);
                thread::yield_now();
            }
        }
    }
}

impl<T> Drop for Poller<T> {
    /// An idle thread is joined. A busy one sees its items through and then ends by itself.
    fn drop(&mut self) {
        // The lock is taken when this drop is part of a sweep.
        let watching = self.shared.watched.try_lock().is_none_or(|watched| !watched.is_empty());
        let mut arrivals = self.shared.arrivals.lock();
        arrivals.closing = true;
        let idle = !watching && arrivals.items.is_empty() && !background::is_active();
        drop(arrivals);
        self.shared.wake.notify_one();
        if let Some(thread) = self.thread.take().filter(|_| idle) {
            background::join(thread);
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::sync::mpsc;

    type Item = (Arc<AtomicBool>, mpsc::Sender<()>);

    #[test]
    fn items_are_seen_through_even_after_the_poller_is_dropped() {
        for spin in [Duration::ZERO, Duration::from_micros(50)] {
            let pace = Pace { spin, shortest_nap: Duration::from_micros(100) };
            let sweep = |items: &mut Vec<Item>| items.retain(|item| !item.0.load(Ordering::SeqCst));
            let poller = Poller::start("test", pace, sweep).unwrap();
            thread::sleep(2 * LINGER);
            let (ended, (sender, dropped)) = (Arc::new(AtomicBool::new(false)), mpsc::channel());
            poller.watch((ended.clone(), sender));
            poller.sweep_now();
            drop(poller);
            assert_eq!(dropped.try_recv(), Err(mpsc::TryRecvError::Empty));
            ended.store(true, Ordering::SeqCst);
            let outcome = dropped.recv_timeout(Duration::from_secs(60));
            assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
        }
    }
}
