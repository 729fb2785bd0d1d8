//! The checker's threads, whose naps pass on the checker's clock.

pub use shuttle::thread::{JoinHandle, current, panicking, scope, spawn};
use shuttle::thread::{LocalKey, Scope, ScopedJoinHandle};
use std::cell::Cell;
use std::io;
use std::time::Duration;

/// Lets the checker switch threads.
pub fn step() {
    shuttle::thread::sleep(Duration::ZERO);
}

pub fn sleep(nap: Duration) {
    super::time::pass(nap);
    shuttle::thread::yield_now();
}

pub fn yield_now() {
    sleep(Duration::from_micros(200));
}

/// shuttle's lacks `spawn_scoped`.
#[derive(Default)]
pub struct Builder;

impl Builder {
    pub fn new() -> Self {
        Self
    }

    pub fn name(self, _: String) -> Self {
        self
    }

    pub fn spawn(self, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
        Ok(spawn(body))
    }

    pub fn spawn_scoped<'scope, T: Send + 'scope>(
        self,
        scope: &'scope Scope<'scope, '_>,
        body: impl FnOnce() -> T + Send + 'scope,
    ) -> io::Result<ScopedJoinHandle<'scope, T>> {
        Ok(scope.spawn(body))
    }
}

pub struct LocalFlag(pub &'static LocalKey<Cell<bool>>);

impl LocalFlag {
    pub fn get(&self) -> bool {
        self.0.with(Cell::get)
    }

    pub fn set(&self, value: bool) {
        self.replace(value);
    }

    pub fn replace(&self, value: bool) -> bool {
        self.0.with(|flag| flag.replace(value))
    }
}
