//! A context's totals of transfers, by the storage of their source and destination.

use crate::error::{Error, Result};
use crate::memory::Storage;
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, Default)]
pub struct Totals {
    pub requests: u64,
    pub in_flight: u64,
    /// Of the requests that succeeded.
    pub bytes: u64,
    pub failures: u64,
    pub cancellations: u64,
}

const STORAGES: usize = Storage::Remote as usize + 1;

/// The bytes that one request moves between each two kinds of storage that it has a copy for.
#[derive(Default)]
pub struct Traffic(Vec<([Storage; 2], u64)>);

impl Traffic {
    pub fn add(&mut self, route: [Storage; 2], bytes: u64) {
        match self.0.iter_mut().find(|(known, _)| *known == route) {
            Some((_, sum)) => *sum += bytes,
            None => self.0.push((route, bytes)),
        }
    }

    pub fn between(&self, route: [Storage; 2]) -> u64 {
        self.0.iter().find(|(known, _)| *known == route).map_or(0, |(_, bytes)| *bytes)
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, bytes)| bytes).sum()
    }
}

#[derive(Default)]
pub struct Counters([[Mutex<Totals>; STORAGES]; STORAGES]);

impl Counters {
    fn of(&self, [src, dst]: [Storage; 2]) -> &Mutex<Totals> {
        &self.0[src as usize][dst as usize]
    }

    pub fn read(&self, route: [Storage; 2]) -> Totals {
        *self.of(route).lock()
    }

    pub fn begin(&self, traffic: &Traffic) {
        for (route, _) in &traffic.0 {
            let mut totals = self.of(*route).lock();
            totals.requests += 1;
            totals.in_flight += 1;
        }
    }

    pub fn end(&self, traffic: &Traffic, result: &Result<()>) {
        for (route, bytes) in &traffic.0 {
            let mut totals = self.of(*route).lock();
            totals.in_flight -= 1;
            match result {
                Ok(()) => totals.bytes += bytes,
                Err(Error::Cancelled) => totals.cancellations += 1,
                Err(_) => totals.failures += 1,
            }
        }
    }
}
