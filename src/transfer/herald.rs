//! The thread that runs the caller's callbacks. Nothing waits for it, so they may do anything.

use crate::error::{Result, bail};
use crate::sys::priority::Priority;
use crate::sys::workers::Workers;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Bounds the memory that piles up behind a callback that does not return.
const MAX_CALLBACKS: usize = 1 << 20;

pub struct Herald {
    thread: Workers,
    owed: Arc<AtomicUsize>,
}

/// The place of one callback, from when it is accepted until it has returned.
pub struct Ticket(Arc<AtomicUsize>);

impl Herald {
    pub fn start() -> Result<Self> {
        Ok(Self { thread: Workers::start("kvlift-callback", 1)?, owed: Arc::default() })
    }

    pub fn ticket(&self) -> Result<Ticket> {
        let ticket = Ticket(self.owed.clone());
        if self.owed.fetch_add(1, Ordering::Relaxed) >= MAX_CALLBACKS {
            bail!(
                Busy,
                "the context has {MAX_CALLBACKS} callbacks still to run, which is the limit"
            );
        }
        Ok(ticket)
    }

    pub fn call(&self, ticket: Ticket, callback: impl FnOnce() + Send + 'static) {
        self.thread.call(Priority::Normal, || {
            callback();
            drop(ticket);
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
