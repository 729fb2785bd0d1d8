//! Tells those who keep a record of some memory when it goes, so that they need not search for such records.

use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// The keys of the records whose memory has gone.
pub type Dropped = Mutex<Vec<u64>>;

/// Reports when it is dropped. Declare it before any field that frees the watched bytes, so that the
/// report comes before their addresses can be reused.
#[derive(Default)]
pub struct DropReport(Mutex<Vec<Watcher>>);

struct Watcher {
    dropped: Weak<Dropped>,
    key: u64,
}

impl DropReport {
    /// Has `key` added to `dropped` when `self` is dropped.
    pub fn watch(&self, dropped: &Arc<Dropped>, key: u64) {
        let mut watchers = self.0.lock();
        watchers.retain(|watcher| watcher.dropped.strong_count() > 0);
        watchers.push(Watcher { dropped: Arc::downgrade(dropped), key });
    }
}

impl Drop for DropReport {
    fn drop(&mut self) {
        for Watcher { dropped, key } in self.0.get_mut().drain(..) {
            if let Some(dropped) = dropped.upgrade() {
                dropped.lock().push(key);
            }
        }
    }
}
