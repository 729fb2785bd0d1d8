//! A context's log: the only way the library reports anything outside a call's own status.

use parking_lot::ReentrantMutex;
use std::cell::RefCell;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Error,
    Warning,
}

pub type Sink = Arc<dyn Fn(Level, &str) + Send + Sync>;

/// The lock is held while the sink runs, so that a replaced sink is never still running. It is
/// reentrant because the sink may call back into the library.
#[derive(Default)]
pub struct Log(ReentrantMutex<RefCell<Option<Sink>>>);

impl Log {
    pub fn set_sink(&self, sink: Option<Sink>) {
        self.0.lock().replace(sink);
    }

    pub fn write(&self, level: Level, message: &str) {
        let guard = self.0.lock();
        let sink = guard.borrow().clone();
        if let Some(sink) = sink {
            sink(level, message);
        }
    }
}
