//! The right to use a peer's memory that is mapped here. The owner waits for a socket to close before it lets go of the
//! memory, and asks for that by making the socket readable.

use super::late_pushes::LatePushMark;
use super::remote::Session;
use crate::error::{Result, bail};
use crate::sys::unix_socket::UnixSocket;
use std::sync::Arc;

/// Dropping it tells the owner that nothing here touches the memory any more.
pub struct Lease {
    pub session: Arc<Session>,
    pub socket: Arc<UnixSocket>,
}

impl Lease {
    /// Fails if the owner has gone, so that what was written has reached nobody.
    pub fn check(&self) -> Result<()> {
        if self.socket.is_closed() {
            return Err(self.session.lose("its process has ended, or its context was released"));
        }
        self.session.check()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.socket.shut_down();
    }
}

/// One copy's use of mapped memory, which begins before any of its bytes move.
pub struct LeaseUse {
    pub lease: Arc<Lease>,
    /// Present if the copy writes that memory.
    pushes_since: Option<LatePushMark>,
}

impl LeaseUse {
    pub fn begin(lease: &Arc<Lease>, is_push: bool) -> Self {
        let pushes_since = is_push.then(|| lease.session.late_pushes.mark());
        Self { lease: lease.clone(), pushes_since }
    }

    /// Fails if a push that has failed can overwrite this copy, or may have.
    pub fn check_late_pushes(&self) -> Result<()> {
        let session = &self.lease.session;
        if self.pushes_since.is_some_and(|mark| session.late_pushes.any_since(mark)) {
            bail!(
                Peer,
                "another push to {session} has failed meanwhile, and could overwrite this one: submit it again"
            );
        }
        Ok(())
    }
}
