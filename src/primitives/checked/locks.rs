//! `parking_lot`'s interface over shuttle's locks. `shuttle-parking_lot` has no `Condvar`.

use super::thread;
use super::time::Instant;
use std::ops::{Deref, DerefMut};
use std::time::Duration;

/// A longer wait never times out, so that a lost wake-up shows as a deadlock.
const FOREVER: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Mutex<T>(shuttle::sync::Mutex<T>);

/// It is empty only during a wait.
pub struct MutexGuard<'a, T>(Option<shuttle::sync::MutexGuard<'a, T>>, &'a Mutex<T>);

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(Some(self.0.lock().unwrap_or_else(|poison| poison.into_inner())), self)
    }

    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        Some(MutexGuard(Some(self.0.try_lock().ok()?), self))
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.0.as_mut().unwrap()
    }
}

pub struct WaitTimeoutResult;

#[derive(Default)]
pub struct Condvar(shuttle::sync::Condvar);

impl Condvar {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    pub fn wait<T>(&self, guard: &mut MutexGuard<T>) {
        guard.0 = Some(self.0.wait(guard.0.take().unwrap()).unwrap());
    }

    pub fn wait_while<T>(&self, guard: &mut MutexGuard<T>, waits: impl FnMut(&mut T) -> bool) {
        self.wait_while_for(guard, waits, Duration::MAX);
    }

    /// shuttle's never times out. This one does, after whatever the checker lets others do meanwhile.
    pub fn wait_for<T>(&self, guard: &mut MutexGuard<T>, timeout: Duration) {
        if timeout >= FOREVER {
            return self.wait(guard);
        }
        guard.0 = None;
        thread::sleep(timeout);
        *guard = guard.1.lock();
    }

    pub fn wait_while_for<T>(
        &self,
        guard: &mut MutexGuard<T>,
        mut waits: impl FnMut(&mut T) -> bool,
        timeout: Duration,
    ) {
        let start = Instant::now();
        while waits(guard) && start.elapsed() < timeout {
            self.wait_for(guard, timeout);
        }
    }

    pub fn wait_while_until<T>(
        &self,
        guard: &mut MutexGuard<T>,
        waits: impl FnMut(&mut T) -> bool,
        deadline: Instant,
    ) -> WaitTimeoutResult {
        self.wait_while_for(guard, waits, deadline.0.saturating_sub(Instant::now().0));
        WaitTimeoutResult
    }
}
