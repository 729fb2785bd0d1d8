//! What carries one agent's messages and bytes.

use super::wire::Address;
use crate::error::{Result, bail};
use crate::nixl::Region;
use crate::sys::nixl::Run;
use crate::sys::unix_socket::{SharedWatch, UnixSocket};
use std::sync::Arc;

/// It has no thread: work advances only during calls. `other` is always the name of another agent.
pub trait Transport: Send {
    /// Unique to this agent.
    fn name(&self) -> &str;

    fn address(&self) -> Result<Address>;

    /// No two regions have the same space.
    fn register(&self, region: &Region) -> Result<Registration>;

    fn connect(&mut self, other: &str, address: &Address) -> Result<()>;

    /// Takes the description of a region that the other agent has registered.
    fn learn(&self, other: &str, description: &[u8]) -> Result<()>;

    /// False once the connection is known to be gone.
    fn is_connected(&self, other: &str) -> bool;

    fn disconnect(&mut self, other: &str);

    /// While the result lives, the other agent does not see the connection close, and so reuses nothing that it has lent.
    fn keep_open(&self, _other: &str) -> Vec<Arc<UnixSocket>> {
        Vec::new()
    }

    /// An error means that the connection is gone.
    fn send(&mut self, other: &str, message: &[u8]) -> Result<()>;

    /// Writes the runs' other ends in that agent. It can take as long as the copy does.
    ///
    /// # Safety
    /// There is a run, and the other ends were lent for this write. The local ends stay valid until the
    /// write has ended or failed, or the other agent is disconnected.
    unsafe fn write(&mut self, other: &str, runs: &[Run]) -> Result<Box<dyn PostedWrite>>;

    /// The messages that have arrived. This also moves the bytes of writes, in both directions.
    fn receive(&mut self) -> Result<Vec<Received>>;

    /// Sockets of which one is ready whenever `receive` has something to do. `None` if it has to be polled.
    fn watches(&self) -> Option<Vec<SharedWatch>>;
}

/// Dropping it does not stop the write.
pub trait PostedWrite: Send {
    fn has_ended(&self) -> Result<bool>;
}

/// The region stays registered until this is dropped.
pub struct Registration {
    /// What another agent must `learn` to write the region.
    pub description: Vec<u8>,
    pub _handles: Vec<Box<dyn Send + Sync>>,
}

pub struct Received {
    pub sender: String,
    pub bytes: Vec<u8>,
}

/// Fails unless an agent at our address can connect to one at the other.
pub fn check_transports(ours: &Address, other: &Address) -> Result<()> {
    match (ours.is_local(), other.is_local()) {
        (true, true) | (false, false) => Ok(()),
        (true, false) => bail!(
            Peer,
            "the peer uses UCX, but this context has only the local transport: set its \
             nixl.devices (\"lo\" on one machine), with the automatic or TCP transport"
        ),
        (false, true) => bail!(
            Peer,
            "the peer has only the local transport, but this context uses the network: set the \
             peer's nixl.devices too, or on one machine leave nixl.devices and nixl.transport \
             unset on both sides"
        ),
    }
}
