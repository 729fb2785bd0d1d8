//! The time, as the driver tells it to a machine.

use std::time::Duration;

/// Each counts from the driver's start.
#[derive(Clone, Copy, Default)]
pub struct Time {
    /// For pings and for closing.
    pub real: Duration,
    /// Leaves out the time in which the driver stood still, as when the process was stopped. Deadlines
    /// are set by it, so a peer is never blamed for time in which it could not have been heard.
    pub running: Duration,
    /// What `running` was at the last look for messages. Deadlines are compared with it, since any
    /// answer that came before it has been heard.
    pub last_look: Duration,
}
