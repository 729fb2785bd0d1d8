//! Counts the operations in flight on a pool, so that its memory can be drained.

use crate::primitives::Instant;
use crate::primitives::{Condvar, Mutex};

#[derive(Default)]
pub struct Activity {
    state: Mutex<State>,
    drained: Condvar,
}

#[derive(Default)]
struct State {
    in_flight: usize,
    closed: bool,
}

impl Activity {
    /// Counts one more operation; false once closed.
    pub fn begin(&self) -> bool {
        let mut state = self.state.lock();
        if state.closed {
            return false;
        }
        state.in_flight += 1;
        true
    }

    /// Counts one more, even if closed. The caller has one in flight already.
    pub fn extend(&self) {
        self.state.lock().in_flight += 1;
    }

    pub fn end(&self) {
        let mut state = self.state.lock();
        state.in_flight -= 1;
        if state.in_flight == 0 {
            self.drained.notify_all();
        }
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
    }

    /// Waits until nothing is in flight; false if the deadline came first.
    pub fn drain(&self, deadline: Option<Instant>) -> bool {
        let busy = |state: &mut State| state.in_flight > 0;
        let mut state = self.state.lock();
        match deadline {
            Some(deadline) => _ = self.drained.wait_while_until(&mut state, busy, deadline),
            None => self.drained.wait_while(&mut state, busy),
        }
        state.in_flight == 0
    }
}
