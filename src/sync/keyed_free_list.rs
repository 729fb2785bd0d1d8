//! A bounded stock of items that are shared by key, such as staging by stream.
//!
//! An item with work in flight belongs to that work's key, and more work of the same key may queue
//! on it. Nobody waits for another key's work, so a held stream never owns what another one needs.

use crate::error::Result;
use crate::primitives::{Condvar, Mutex};
use std::ops::Deref;
use std::sync::Arc;

pub struct KeyedFreeList<K, T> {
    limit: usize,
    entries: Mutex<Vec<Entry<K, T>>>,
    unclaimed: Condvar,
}

struct Entry<K, T> {
    key: K,
    /// Made on first need.
    item: Option<Arc<T>>,
    in_flight: usize,
    claimed: bool,
}

/// The sole right to queue work on an item.
pub struct Claim<K, T> {
    item: Option<Arc<T>>,
    entry: InFlight<K, T>,
}

/// Keeps an item for its key while work on it is in flight.
pub struct InFlight<K, T> {
    list: Arc<KeyedFreeList<K, T>>,
    index: usize,
}

impl<K: PartialEq, T> KeyedFreeList<K, T> {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, entries: Mutex::default(), unclaimed: Condvar::new() })
    }

    /// The key's own item, else a free one, else a new one, else `None`. This waits only while
    /// another thread is queueing work under the same key.
    pub fn claim(
        self: &Arc<Self>,
        key: K,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Option<Claim<K, T>>> {
        let mut entries = self.entries.lock();
        self.unclaimed.wait_while(&mut entries, |entries| {
            entries.iter().any(|entry| entry.claimed && entry.key == key)
        });
        let usable = entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.in_flight == 0 || entry.key == key);
        let index =
            match usable.min_by_key(|(_, entry)| (entry.in_flight == 0, entry.item.is_none())) {
                Some((index, _)) => {
                    entries[index].key = key;
                    index
                }
                None if entries.len() < self.limit => {
                    entries.push(Entry { key, item: None, in_flight: 0, claimed: false });
                    entries.len() - 1
                }
                None => return Ok(None),
            };
        let entry = &mut entries[index];
        entry.in_flight += 1;
        entry.claimed = true;
        let mut claim =
            Claim { item: entry.item.clone(), entry: InFlight { list: self.clone(), index } };
        drop(entries);
        if claim.item.is_none() {
            claim.item = Some(Arc::new(make()?));
            self.entries.lock()[index].item = claim.item.clone();
        }
        Ok(Some(claim))
    }
}

impl<K, T> Claim<K, T> {
    pub fn in_flight(&self) -> InFlight<K, T> {
        let InFlight { list, index } = &self.entry;
        list.entries.lock()[*index].in_flight += 1;
        InFlight { list: list.clone(), index: *index }
    }
}

impl<K, T> Deref for Claim<K, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item.as_ref().expect("only full claims are handed out")
    }
}

impl<K, T> Drop for Claim<K, T> {
    fn drop(&mut self) {
        let InFlight { list, index } = &self.entry;
        list.entries.lock()[*index].claimed = false;
        list.unclaimed.notify_all();
    }
}

impl<K, T> Drop for InFlight<K, T> {
    fn drop(&mut self) {
        self.list.entries.lock()[self.index].in_flight -= 1;
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn an_item_stays_with_its_key_only_while_work_is_in_flight() {
        let entries = KeyedFreeList::new(2);
        let take = |key, made: u8| {
            entries.claim(key, || Ok(made)).unwrap().map(|claim| (*claim, claim.in_flight()))
        };
        assert!(entries.claim('a', || Err(Error::OutOfMemory("none".into()))).is_err());
        let (first, again, second) =
            (take('a', 1).unwrap(), take('a', 9).unwrap(), take('b', 2).unwrap());
        assert_eq!([first.0, again.0, second.0], [1, 1, 2]);
        drop(first);
        assert!(take('c', 9).is_none());
        drop(again);
        assert_eq!(take('c', 9).unwrap().0, 1);
    }
}
