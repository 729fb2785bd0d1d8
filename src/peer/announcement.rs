//! The notification that follows a transfer's last block.

use super::network::Network;
use super::payload::Task;
use super::wire::Notification;
use crate::memory::Session;
use crate::request::{Outcome, Request};
use std::sync::Arc;
use std::time::Duration;

pub struct Announcement {
    pub notification: Notification,
    /// The transfer's digests go with it, so its request must keep them.
    pub with_digests: bool,
}

impl Announcement {
    /// A request that sends this once `transfer` has succeeded, and ends when the peer has it.
    pub fn follow(
        self,
        transfer: &Arc<Request>,
        network: Arc<Network>,
        session: Arc<Session>,
        timeout: Duration,
    ) -> Arc<Request> {
        let Self { mut notification, with_digests } = self;
        Request::wrap(transfer, move |Outcome { result, blocks }, outer| {
            if result.is_err() {
                return outer.finish_with(Outcome { result, blocks });
            }
            if with_digests && let Some(blocks) = &blocks {
                notification.digests.clone_from(&blocks.digests);
            }
            let done = move |result| outer.finish_with(Outcome { result, blocks });
            network.tell(&session, Task::Notify(notification), timeout, done);
        })
    }
}
