//! A bounded stock of reusable items, made on first need and returned when their lease drops.

use crate::error::Result;
use crate::primitives::{Condvar, Mutex, MutexGuard};
use std::ops::Deref;
use std::sync::Arc;

pub struct FreeList<T> {
    stock: Mutex<Stock<T>>,
    returned: Condvar,
}

struct Stock<T> {
    free: Vec<T>,
    /// How many more may be made.
    unmade: usize,
}

pub struct Lease<T> {
    item: Option<T>,
    list: Arc<FreeList<T>>,
}

impl<T> FreeList<T> {
    pub fn new(limit: usize) -> Arc<Self> {
        let stock = Mutex::new(Stock { free: Vec::new(), unmade: limit });
        Arc::new(Self { stock, returned: Condvar::new() })
    }

    /// A list of these items, to which none is ever added.
    pub fn stocked(free: Vec<T>) -> Arc<Self> {
        Arc::new(Self { stock: Mutex::new(Stock { free, unmade: 0 }), returned: Condvar::new() })
    }

    /// Leases an item, waiting for one to be returned if all are out.
    pub fn lease(self: &Arc<Self>, make: impl FnOnce() -> Result<T>) -> Result<Lease<T>> {
        let mut stock = self.stock.lock();
        self.returned.wait_while(&mut stock, |stock| stock.free.is_empty() && stock.unmade == 0);
        self.take(stock, make)
    }

    /// Leases an item if that takes no waiting and no error.
    pub fn try_lease(self: &Arc<Self>, make: impl FnOnce() -> Result<T>) -> Option<Lease<T>> {
        let stock = self.stock.lock();
        if stock.free.is_empty() && stock.unmade == 0 {
            return None;
        }
        self.take(stock, make).ok()
    }

    /// Leases an item that has been made already.
    pub fn lease_free(self: &Arc<Self>) -> Option<Lease<T>> {
        let item = self.stock.lock().free.pop()?;
        Some(Lease { item: Some(item), list: self.clone() })
    }

    fn take(
        self: &Arc<Self>,
        mut stock: MutexGuard<'_, Stock<T>>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Lease<T>> {
        let item = stock.free.pop();
        if item.is_none() {
            stock.unmade -= 1;
        }
        drop(stock);
        // If making fails, dropping the empty lease gives its place back.
        let mut lease = Lease { item, list: self.clone() };
        if lease.item.is_none() {
            lease.item = Some(make()?);
        }
        Ok(lease)
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item.as_ref().expect("only full leases leave the list")
    }
}

impl<T> Drop for Lease<T> {
    fn drop(&mut self) {
        let mut stock = self.list.stock.lock();
        match self.item.take() {
            Some(item) => stock.free.push(item),
            None => stock.unmade += 1,
        }
        self.list.returned.notify_one();
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn stock_is_bounded_and_reused() {
        let list = FreeList::new(1);
        assert!(list.lease(|| Err(Error::OutOfMemory("none".into()))).is_err());
        let first = list.try_lease(|| Ok(1)).unwrap();
        assert!(list.try_lease(|| Ok(2)).is_none());
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| *list.lease(|| Ok(3)).unwrap());
            drop(first);
            assert_eq!(waiter.join().unwrap(), 1);
        });
    }
}
