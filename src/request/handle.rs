//! The caller's view of a request: its bad blocks, its digests and its descriptor.

use super::outcome::{BlockReport, Outcome};
use super::state::Request;
use crate::checksum::Digest;
use crate::error::{Error, Result, bail};
use crate::sys::event_fd::EventFd;
use once_cell::sync::OnceCell;
use std::sync::Arc;

/// What it lends stays valid for as long as it lives.
pub struct RequestHandle {
    pub request: Arc<Request>,
    /// The length of the id list that digests and bad blocks go by.
    block_count: usize,
    keeps_digests: bool,
    report: OnceCell<Arc<BlockReport>>,
    event_fd: OnceCell<Arc<EventFd>>,
}

impl RequestHandle {
    pub fn new(request: Arc<Request>, block_count: usize, keeps_digests: bool) -> Self {
        Self {
            request,
            block_count,
            keeps_digests,
            report: OnceCell::new(),
            event_fd: OnceCell::new(),
        }
    }

    /// Fails while the request is running.
    pub fn report(&self) -> Result<&BlockReport> {
        let running = || Error::Timeout("the request is still running".into());
        let Outcome { result, blocks } = self.request.poll().ok_or_else(running)?;
        Ok(self.report.get_or_init(|| blocks.unwrap_or_else(|| self.report_of_all(result))))
    }

    /// For a request with no report of its own, which has no digests and no skipped block.
    fn report_of_all(&self, result: Result<()>) -> Arc<BlockReport> {
        let mut report = BlockReport::default();
        if result.is_err() {
            report.bad = (0..self.block_count as u32).collect();
        }
        Arc::new(report)
    }

    pub fn digests(&self) -> Result<&[Digest]> {
        if !self.keeps_digests {
            bail!(
                Unsupported,
                "request keeps no digests: a transfer needs KVLIFT_FLAG_KEEP_DIGESTS"
            );
        }
        Ok(&self.report()?.digests)
    }

    /// A descriptor that becomes readable when the request ends. The first call uses `watch` to
    /// have that end noticed promptly.
    pub fn event_fd(&self, watch: impl FnOnce(&Arc<Request>) -> Result<()>) -> Result<&EventFd> {
        let event_fd = self.event_fd.get_or_try_init(|| {
            let event_fd = Arc::new(EventFd::new()?);
            watch(&self.request)?;
            // Weak, so that the descriptor closes with the handle and leaves the caller's epoll set.
            let weak = Arc::downgrade(&event_fd);
            self.request.on_end(move |_| {
                if let Some(event_fd) = weak.upgrade() {
                    event_fd.raise();
                }
            });
            Ok(event_fd)
        })?;
        Ok(event_fd)
    }
}
