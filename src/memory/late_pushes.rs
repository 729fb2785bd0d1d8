//! The pushes to one owner that have failed, but may still write its pools.
//!
//! All imports of that owner share the record, whichever way they reach it. A push through the owner waits for these
//! pushes. A push to a mapping cannot wait once it is submitted, so it fails if one of them could overwrite it.

use crate::sync::WriteWatch;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::{Arc, Weak};

#[derive(Default)]
pub struct LatePushes(Mutex<Record>);

#[derive(Default)]
struct Record {
    unsettled: Vec<WriteWatch>,
    /// Of all that were ever noted.
    count: u64,
}

/// What was known when a push began: the count of late pushes, if all had settled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LatePushMark(Option<u64>);

impl LatePushes {
    pub(super) fn note(&self, unsettled: WriteWatch) {
        if unsettled.is_pending() {
            let mut record = self.0.lock();
            record.unsettled.push(unsettled);
            record.count += 1;
        }
    }

    pub fn mark(&self) -> LatePushMark {
        let mut record = self.0.lock();
        record.unsettled.retain(WriteWatch::is_pending);
        LatePushMark(record.unsettled.is_empty().then_some(record.count))
    }

    pub fn any_unsettled(&self) -> bool {
        self.mark().0.is_none()
    }

    /// Whether any has been unsettled at some time since then.
    pub fn any_since(&self, mark: LatePushMark) -> bool {
        mark.0.is_none() || self.mark() != mark
    }
}

/// A context's records, by the name of the first agent in each owner's metadata. An unsettled push keeps its session,
/// and so its record.
#[derive(Default)]
pub struct LatePushesByOwner(Mutex<HashMap<String, Weak<LatePushes>>>);

impl LatePushesByOwner {
    pub fn of(&self, owner: &str) -> Arc<LatePushes> {
        let mut records = self.0.lock();
        records.get(owner).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::default();
            records.retain(|_, record| record.strong_count() > 0);
            records.insert(owner.to_owned(), Arc::downgrade(&new));
            new
        })
    }
}
