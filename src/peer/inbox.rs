//! The notifications that have arrived and have not been taken.

use super::wire::Notification;
use crate::error::{Result, bail};
use crate::sys::event_fd::EventFd;
use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::time::Duration;

const MOST_WAITING: usize = 65_536;
const MOST_WAITING_BYTES: usize = 256 << 20;

#[derive(Default)]
struct Waiting {
    queue: VecDeque<Notification>,
    bytes: usize,
}

pub struct Inbox {
    waiting: Mutex<Waiting>,
    arrived: Condvar,
    /// Raised while any is waiting.
    pub event_fd: EventFd,
}

impl Inbox {
    pub fn new() -> Result<Self> {
        Ok(Self { waiting: Mutex::default(), arrived: Condvar::new(), event_fd: EventFd::new()? })
    }

    pub fn deliver(&self, notification: Notification) -> Result<()> {
        let Waiting { queue, bytes } = &mut *self.waiting.lock();
        if queue.len() >= MOST_WAITING || *bytes + notification.size() > MOST_WAITING_BYTES {
            let count = queue.len();
            bail!(
                Busy,
                "it has not taken {count} notifications of {bytes} bytes, and the limits are {MOST_WAITING} and {MOST_WAITING_BYTES}"
            );
        }
        *bytes += notification.size();
        queue.push_back(notification);
        self.event_fd.raise();
        self.arrived.notify_one();
        Ok(())
    }

    pub fn take(&self, timeout: Duration) -> Result<Notification> {
        let mut guard = self.waiting.lock();
        self.arrived.wait_while_for(&mut guard, |Waiting { queue, .. }| queue.is_empty(), timeout);
        let Waiting { queue, bytes } = &mut *guard;
        let Some(notification) = queue.pop_front() else {
            bail!(Timeout, "no notification came within {timeout:?}")
        };
        *bytes -= notification.size();
        if queue.is_empty() {
            self.event_fd.lower();
        }
        Ok(notification)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn a_full_inbox_refuses_and_loses_nothing() {
        let inbox = Inbox::new().unwrap();
        let deliver = |worker_id| inbox.deliver(Notification { worker_id, ..Default::default() });
        (0..MOST_WAITING as u64).try_for_each(deliver).unwrap();
        assert!(matches!(deliver(7), Err(Error::Busy(_))));
        assert!(
            (0..MOST_WAITING as u64).all(|id| inbox.take(Duration::ZERO).unwrap().worker_id == id)
        );
        assert!(matches!(inbox.take(Duration::ZERO), Err(Error::Timeout(_))));
    }
}
