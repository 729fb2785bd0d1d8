//! A clock that moves only when a thread naps, so that a schedule always runs the same way.

use std::cell::Cell;
use std::time::Duration;

thread_local!(static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) });

pub fn reset() {
    NOW.set(Duration::ZERO);
}

pub fn pass(time: Duration) {
    NOW.set(NOW.get() + time);
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Instant(pub Duration);

impl Instant {
    pub fn now() -> Self {
        Self(NOW.get())
    }

    pub fn checked_add(self, time: Duration) -> Option<Self> {
        self.0.checked_add(time).map(Self)
    }

    pub fn elapsed(self) -> Duration {
        NOW.get() - self.0
    }
}
