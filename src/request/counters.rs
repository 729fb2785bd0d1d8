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

#[derive(Default)]
pub struct Counters([[Mutex<Totals>; STORAGES]; STORAGES]);

impl Counters {
    fn of(&self, [src, dst]: [Storage; 2]) -> &Mutex<Totals> {
        &self.0[src as usize][dst as usize]
    }

    pub fn read(&self, route: [Storage; 2]) -> Totals {
        *self.of(route).lock()
    }

    pub fn begin(&self, route: [Storage; 2]) {
        let mut totals = self.of(route).lock();
        totals.requests += 1;
        totals.in_flight += 1;
    }

    pub fn end(&self, route: [Storage; 2], bytes: u64, result: &Result<()>) {
        let mut totals = self.of(route).lock();
        totals.in_flight -= 1;
        match result {
            Ok(()) => totals.bytes += bytes,
            Err(Error::Cancelled) => totals.cancellations += 1,
            Err(_) => totals.failures += 1,
        }
    }
}
