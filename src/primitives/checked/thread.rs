//! The checker's threads, whose naps pass on the checker's clock.

use shuttle::thread::Scope;
pub use shuttle::thread::{JoinHandle, current, scope, spawn};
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

    pub fn stack_size(self, _: usize) -> Self {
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
        Ok(ScopedJoinHandle(scope.spawn(body)))
    }
}

/// shuttle's own is `Send` only if `T` is `Sync`.
pub struct ScopedJoinHandle<'scope, T>(shuttle::thread::ScopedJoinHandle<'scope, T>);

// SAFETY: it only ever hands its `T` over, as the handle of `std` does.
unsafe impl<T: Send> Send for ScopedJoinHandle<'_, T> {}

impl<T> ScopedJoinHandle<'_, T> {
    pub fn join(self) -> std::thread::Result<T> {
        self.0.join()
    }
}
