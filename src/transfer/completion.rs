//! Starts host work in its order, and tells callers and the log of a request's end.

use super::Resources;
use super::request::Request;
use super::timeline::{Broken, HostWork, Order};
use crate::error::{Error, Result};
use crate::log::Level;
use std::sync::Arc;

impl Resources {
    /// Starts work that only host threads do, in its order. On an error nothing is running.
    pub(super) fn start_on_host(
        &self,
        order: Order,
        request: &Request,
        broken: Broken,
        start: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let Some(stream) = order.stream() else {
            start(Ok(()));
            return Ok(());
        };
        let (timeline, hold) = (self.timeline()?, matches!(order, Order::Within(_)));
        timeline.run_in_order(
            timeline.queue(stream)?,
            HostWork { request, broken, start, hold },
            |_, _| Ok(()),
        )
    }

    /// As `Request::on_end`, but a GPU request's end is noticed promptly with nobody waiting.
    pub fn on_end_promptly(
        &self,
        request: &Arc<Request>,
        hook: impl FnOnce(&Result<()>) + Send + 'static,
    ) -> Result<()> {
        if request.event().is_some() {
            self.timeline()?.watch_closely(request.clone());
        }
        request.on_end(hook);
        Ok(())
    }

    /// Calls `callback` on a thread of its own once the request has ended.
    pub fn call_back(
        &self,
        request: &Arc<Request>,
        callback: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Result<()> {
        let herald = self.herald()?.clone();
        let ticket = herald.ticket()?;
        self.on_end_promptly(request, move |result| {
            let result = result.clone();
            herald.call(ticket, || callback(result));
        })
    }

    /// The log's callback runs on the callbacks' thread, since whoever ends a request must not wait.
    pub fn log_failure(self: &Arc<Self>, request: &Request) {
        let resources = self.clone();
        request.on_end(move |result| {
            if let Some(error) = result.as_ref().err().filter(|error| **error != Error::Cancelled)
                && let Ok(herald) = resources.herald()
                && let Ok(ticket) = herald.ticket()
            {
                let (log, message) = (resources.log.clone(), format!("a request failed: {error}"));
                herald.call(ticket, move || log.write(Level::Error, &message));
            }
        });
    }
}
