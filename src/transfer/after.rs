//! Works out how an operation follows the request that it is to start after.

use super::engine::Engine;
use crate::error::Result;
use crate::request::{Request, SharedResults};
use crate::stream::{Delays, Predecessor, failure_of_follower};
use std::sync::Arc;

/// A request, which may be another context's.
pub struct After {
    pub request: Arc<Request>,
    pub engine: Arc<Engine>,
    pub delays: Delays,
}

impl After {
    /// Its result, if it has ended. With `wait`, or if no stream may wait for it, this waits until it has.
    pub fn result(&self, wait: bool) -> Option<Result<()>> {
        if wait || self.request.calls_cuda() {
            let _ = self.request.join();
        }
        Some(self.request.poll()?.result.map_err(failure_of_follower))
    }

    /// For work that the GPU does alone: if the request cannot fail, a wait for its event is enough.
    pub fn by_event(&self, engine: &Arc<Engine>) -> Option<Predecessor> {
        let suffices = Arc::ptr_eq(engine, &self.engine) && self.request.is_plain_gpu_work();
        suffices.then(|| Predecessor::by_event(self.request.clone(), self.delays.clone()))
    }

    /// For any work.
    pub fn by_host(&self, engine: &Engine, results: SharedResults) -> Result<Predecessor> {
        let workers = engine.workers()?.clone();
        if self.request.needs_polling() {
            self.engine.scheduler()?.notice(&self.request, &self.delays)?;
        }
        Ok(Predecessor::noticed(self.request.clone(), self.delays.clone(), workers, results))
    }
}
