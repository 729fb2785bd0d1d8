//! The driver's clock.

use super::protocol::Time;
use std::time::{Duration, Instant};

/// The most of the time between two looks for messages that counts as running.
const LONGEST_STEP: Duration = Duration::from_millis(100);

pub struct Clock {
    start: Instant,
    at_last_look: Time,
}

impl Clock {
    pub fn start() -> Self {
        Self { start: Instant::now(), at_last_look: Time::default() }
    }

    /// Comes just before each look for messages.
    pub fn note_look(&mut self) {
        let now = self.now();
        self.at_last_look = Time { last_look: now.running, ..now };
    }

    pub fn now(&self) -> Time {
        let real = self.start.elapsed();
        let last_look = self.at_last_look.last_look;
        let step = real.saturating_sub(self.at_last_look.real).min(LONGEST_STEP);
        Time { real, running: last_look + step, last_look }
    }
}
