//! The time by which peers' answers are due.
//!
//! It stands still while the thread that takes those answers does, as when this process is stopped.
//! So a peer is never blamed for time in which it could not have been heard.

use std::time::{Duration, Instant};

/// The most that counts of the time between two looks for messages.
const LONGEST_STEP: Duration = Duration::from_millis(100);

pub struct Clock {
    last_look: Duration,
    last_step: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { last_look: Duration::ZERO, last_step: Instant::now() }
    }

    /// Comes just before each look for messages.
    pub fn step(&mut self) {
        let last_step = std::mem::replace(&mut self.last_step, Instant::now());
        self.last_look += (self.last_step - last_step).min(LONGEST_STEP);
    }

    /// When a wait begins. The last look may have come before a long sleep.
    pub fn now(&self) -> Duration {
        self.last_look + self.last_step.elapsed().min(LONGEST_STEP)
    }

    /// What deadlines are compared with, since any answer before it has been heard.
    pub fn last_look(&self) -> Duration {
        self.last_look
    }
}
