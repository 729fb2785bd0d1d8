//! The results that all the parts of one operation report to.

use super::block_results::BlockResults;
use super::outcome::Outcome;
use super::state::Finalizer;
use crate::primitives::{Mutex, MutexGuard};
use std::sync::Arc;

#[derive(Clone)]
pub struct SharedResults(Arc<Mutex<BlockResults>>);

impl SharedResults {
    pub fn new(results: BlockResults) -> Self {
        Self(Arc::new(Mutex::new(results)))
    }

    /// It may be taken under a request's lock, so no request is used while it is held.
    pub fn lock(&self) -> MutexGuard<'_, BlockResults> {
        self.0.lock()
    }

    /// For the request that ends the whole operation. If that fails, every block is bad.
    pub fn finalizer(&self) -> Finalizer {
        let shared = self.clone();
        Box::new(move |result| {
            let mut results = shared.lock();
            if let Err(error) = result {
                results.lose_all(&error);
            }
            results.end()
        })
    }

    /// For the request of a part that makes those copies. Its failure goes to these results alone.
    pub fn part_finalizer(&self, copies: Vec<usize>) -> Finalizer {
        let shared = self.clone();
        Box::new(move |result| {
            if let Err(error) = result {
                let mut results = shared.lock();
                copies.into_iter().for_each(|copy| results.lose_copy(copy, error.clone()));
            }
            Outcome::from(Ok(()))
        })
    }
}
