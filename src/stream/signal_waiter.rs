//! Host work that waits for a stream to raise a signal.

use super::signal::Signal;
use crate::error::{Error, Result};
use crate::primitives::OnceLock;
use crate::request::Request;
use crate::sync::Pace;
use std::sync::Arc;
use std::time::Duration;

/// How often a signal is looked at.
pub const FLAG_PACE: Pace =
    Pace { spin: Duration::from_micros(200), shortest_nap: Duration::from_micros(10) };

/// Set when a stream may never raise the signals that were asked of it.
pub type Broken = Arc<OnceLock<Error>>;

pub struct SignalWaiter {
    pub signal: Arc<Signal>,
    pub count: u32,
    pub broken: Broken,
    pub then: Box<dyn FnOnce(Result<()>) + Send>,
}

/// Calls and removes those whose wait is over.
pub fn start_reached(waiting: &mut Vec<SignalWaiter>) {
    let is_over = |waiter: &mut SignalWaiter| {
        waiter.signal.has_reached(waiter.count) || waiter.broken.get().is_some()
    };
    for SignalWaiter { signal, count, broken, then } in waiting.extract_if(.., is_over) {
        match broken.get() {
            Some(error) if !signal.has_reached(count) => then(Err(error.clone())),
            _ => then(Ok(())),
        }
    }
}

/// `passed` is a request on the stream that is to raise the signals.
pub fn break_on_fault(passed: &Request, broken: Broken) {
    passed.on_end(move |outcome| {
        if let Err(fault) = &outcome.result {
            let _ = broken.set(fault.clone());
        }
    });
}
