//! A bounded stock of things that are shared by key, such as staging by stream.
//!
//! A thing with work in flight belongs to that work's key, and more work of the same key may queue
//! on it. Nobody waits for another key's work, so a held stream never owns what another one needs.

use crate::error::Result;
use crate::primitives::{Condvar, Mutex};
use std::ops::Deref;
use std::sync::Arc;

pub struct Seats<K, T> {
    limit: usize,
    seats: Mutex<Vec<Seat<K, T>>>,
    unclaimed: Condvar,
}

struct Seat<K, T> {
    key: K,
    /// Made on first need.
    thing: Option<Arc<T>>,
    in_flight: usize,
    claimed: bool,
}

/// The sole right to queue work on a thing.
pub struct Claim<K, T> {
    thing: Option<Arc<T>>,
    seat: Tenancy<K, T>,
}

/// Keeps a thing for its key while work on it is in flight.
pub struct Tenancy<K, T>(Arc<Seats<K, T>>, usize);

impl<K: PartialEq, T> Seats<K, T> {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, seats: Mutex::default(), unclaimed: Condvar::new() })
    }

    /// The key's own thing, else a free one, else a new one, else `None`. This waits only while
    /// another thread is queueing work under the same key.
    pub fn claim(
        self: &Arc<Self>,
        key: K,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Option<Claim<K, T>>> {
        let mut seats = self.seats.lock();
        self.unclaimed.wait_while(&mut seats, |seats| {
            seats.iter().any(|seat| seat.claimed && seat.key == key)
        });
        let usable =
            seats.iter().enumerate().filter(|(_, seat)| seat.in_flight == 0 || seat.key == key);
        let index = match usable.min_by_key(|(_, seat)| (seat.in_flight == 0, seat.thing.is_none()))
        {
            Some((index, _)) => {
                seats[index].key = key;
                index
            }
            None if seats.len() < self.limit => {
                seats.push(Seat { key, thing: None, in_flight: 0, claimed: false });
                seats.len() - 1
            }
            None => return Ok(None),
        };
        let seat = &mut seats[index];
        (seat.in_flight, seat.claimed) = (seat.in_flight + 1, true);
        let mut claim = Claim { thing: seat.thing.clone(), seat: Tenancy(self.clone(), index) };
        drop(seats);
        if claim.thing.is_none() {
            claim.thing = Some(Arc::new(make()?));
            self.seats.lock()[index].thing = claim.thing.clone();
        }
        Ok(Some(claim))
    }
}

impl<K, T> Claim<K, T> {
    pub fn tenancy(&self) -> Tenancy<K, T> {
        let Tenancy(seats, index) = &self.seat;
        seats.seats.lock()[*index].in_flight += 1;
        Tenancy(seats.clone(), *index)
    }
}

impl<K, T> Deref for Claim<K, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.thing.as_ref().expect("only full claims are handed out")
    }
}

impl<K, T> Drop for Claim<K, T> {
    fn drop(&mut self) {
        let Tenancy(seats, index) = &self.seat;
        seats.seats.lock()[*index].claimed = false;
        seats.unclaimed.notify_all();
    }
}

impl<K, T> Drop for Tenancy<K, T> {
    fn drop(&mut self) {
        self.0.seats.lock()[self.1].in_flight -= 1;
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn a_thing_stays_with_its_key_only_while_work_is_in_flight() {
        let seats = Seats::new(2);
        let take = |key, made: u8| {
            seats.claim(key, || Ok(made)).unwrap().map(|claim| (*claim, claim.tenancy()))
        };
        assert!(seats.claim('a', || Err(Error::OutOfMemory("none".into()))).is_err());
        let (first, again, second) =
            (take('a', 1).unwrap(), take('a', 9).unwrap(), take('b', 2).unwrap());
        assert_eq!([first.0, again.0, second.0], [1, 1, 2]);
        drop(first);
        assert!(take('c', 9).is_none());
        drop(again);
        assert_eq!(take('c', 9).unwrap().0, 1);
    }
}
