//! The transport through a NIXL agent.

use crate::error::{Result, bail};
use crate::nixl::Region;
use crate::peer::transport::{PostedWrite, Received, Registration, Transport};
use crate::peer::wire::Address;
use crate::sys::file::Direction;
use crate::sys::nixl::{Agent, PendingIo, Run};
use crate::sys::unix_socket::SharedWatch;
use std::collections::HashSet;

pub struct NixlTransport {
    agent: Agent,
    connected: HashSet<String>,
}

impl NixlTransport {
    pub fn new(agent: Agent) -> Self {
        Self { agent, connected: HashSet::new() }
    }
}

impl Transport for NixlTransport {
    fn name(&self) -> &str {
        self.agent.name()
    }

    fn address(&self) -> Result<Address> {
        Ok(Address {
            connection: self.agent.describe(None)?,
            listeners: self.agent.listeners().iter().map(ToString::to_string).collect(),
        })
    }

    fn register(&self, Region { space, range }: &Region) -> Result<Registration> {
        let handle = self.agent.register(*space, range.clone())?;
        let description = self.agent.describe(Some((*space, range.clone())))?;
        Ok(Registration { description, _handles: vec![Box::new(handle)] })
    }

    fn connect(&mut self, other: &str, address: &Address) -> Result<()> {
        if let Err(error) = self.agent.connect(other, &address.connection) {
            self.disconnect(other);
            return Err(error);
        }
        self.connected.insert(other.to_owned());
        Ok(())
    }

    fn learn(&self, other: &str, description: &[u8]) -> Result<()> {
        if self.is_connected(other) { self.agent.learn(other, description) } else { Ok(()) }
    }

    fn is_connected(&self, other: &str) -> bool {
        self.connected.contains(other)
    }

    fn disconnect(&mut self, other: &str) {
        if self.connected.remove(other) {
            self.agent.forget(other);
        }
    }

    fn send(&mut self, other: &str, message: &[u8]) -> Result<()> {
        self.agent.send(other, message)
    }

    unsafe fn write(&mut self, other: &str, runs: &[Run]) -> Result<Box<dyn PostedWrite>> {
        if !self.is_connected(other) {
            bail!(Unsupported, "NIXL is not connected to it");
        }
        // SAFETY: the caller's contract is this call's.
        Ok(Box::new(unsafe { self.agent.post(Direction::Write, runs, other) }?))
    }

    fn receive(&mut self) -> Result<Vec<Received>> {
        let messages = self.agent.receive()?;
        Ok(messages.into_iter().map(|(sender, bytes)| Received { sender, bytes }).collect())
    }

    /// NIXL cannot wake a thread.
    fn watches(&self) -> Option<Vec<SharedWatch>> {
        None
    }
}

impl PostedWrite for PendingIo {
    fn has_ended(&self) -> Result<bool> {
        PendingIo::has_ended(self)
    }
}
