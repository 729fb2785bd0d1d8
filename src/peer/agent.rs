//! What carries messages and bytes to peers: the local transport, or NIXL.
//!
//! A local agent has a NIXL agent too if device memory may be written in place. That one carries only
//! the writes that have such an end.

use super::address::{Address, Way};
use crate::error::{Error, Result};
use crate::sys::file::Direction;
use crate::sys::local;
use crate::sys::nixl::{self, Run, Space};
use parking_lot::Mutex;
use std::collections::HashSet;
use std::ops::Range;

pub struct Agent {
    name: String,
    local: Option<local::Agent>,
    nixl: Option<nixl::Agent>,
    /// The other agents that NIXL is connected to.
    known_to_nixl: Mutex<HashSet<String>>,
}

pub struct Registration {
    _local: Option<local::Registration>,
    _nixl: Option<nixl::Registration>,
}

pub enum PendingIo {
    Local(local::PendingIo),
    Nixl(nixl::PendingIo),
}

impl PendingIo {
    pub fn has_ended(&self) -> Result<bool> {
        match self {
            Self::Local(flight) => Ok(flight.has_ended()),
            Self::Nixl(flight) => flight.has_ended(),
        }
    }
}

impl Agent {
    pub fn on_network(nixl: nixl::Agent) -> Self {
        let name = nixl.name().to_owned();
        Self { name, local: None, nixl: Some(nixl), known_to_nixl: Mutex::default() }
    }

    pub fn local(nixl: Option<nixl::Agent>) -> Result<Self> {
        let name =
            nixl.as_ref().map_or_else(nixl::unique_name, |nixl| Ok(nixl.name().to_owned()))?;
        let local = Some(local::Agent::start(name.clone())?);
        Ok(Self { name, local, nixl, known_to_nixl: Mutex::default() })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn address(&self) -> Result<Address> {
        let description = self.nixl.as_ref().map(|nixl| nixl.describe(None)).transpose()?;
        Ok(match (&self.local, &self.nixl) {
            (None, Some(nixl)) => Address {
                connection: description.unwrap_or_default(),
                listeners: nixl.listeners().iter().map(ToString::to_string).collect(),
            },
            _ => Address::local(description.as_deref()),
        })
    }

    pub fn register(&self, space: Space, range: Range<u64>) -> Result<Registration> {
        let local = self.local.as_ref().filter(|_| matches!(space, Space::Host(_)));
        Ok(Registration {
            _local: local.map(|local| local.register(space, range.clone())),
            _nixl: self.nixl.as_ref().map(|nixl| nixl.register(space, range)).transpose()?,
        })
    }

    /// What another agent must `learn` to write a registered range.
    pub fn describe(&self, space: Space, range: Range<u64>) -> Result<Vec<u8>> {
        self.nixl.as_ref().map_or(Ok(Vec::new()), |nixl| nixl.describe(Some((space, range))))
    }

    pub fn connect(&self, other: &str, address: &Address) -> Result<()> {
        let description = match address.way() {
            Way::Network(description) => Some(description),
            Way::Local(description) => description,
        };
        self.local.as_ref().map_or(Ok(()), |local| local.connect(other))?;
        if let (Some(nixl), Some(description)) = (&self.nixl, description) {
            let connected = nixl.connect(other, description);
            connected.inspect_err(|_| self.forget(other))?;
            self.known_to_nixl.lock().insert(other.to_owned());
        }
        Ok(())
    }

    fn nixl_for(&self, other: &str) -> Option<&nixl::Agent> {
        self.nixl.as_ref().filter(|_| self.known_to_nixl.lock().contains(other))
    }

    pub fn learn(&self, other: &str, description: &[u8]) -> Result<()> {
        self.nixl_for(other).map_or(Ok(()), |nixl| nixl.learn(other, description))
    }

    pub fn forget(&self, other: &str) {
        if let Some(local) = &self.local {
            local.forget(other);
        }
        if let Some(nixl) = self.nixl_for(other) {
            if self.local.is_some() {
                // What it wrote before its socket closed must land while that memory is still lent.
                let _ = nixl.receive();
            }
            nixl.forget(other);
        }
        self.known_to_nixl.lock().remove(other);
    }

    /// Writes the runs' other ends in that agent. It can take as long as the copy does.
    ///
    /// # Safety
    /// There is a run, and the other ends were lent for this write. The local ends stay valid until
    /// the flight has landed or failed, or the other agent is forgotten.
    pub unsafe fn write(&self, runs: &[Run], other: &str) -> Result<PendingIo> {
        let on_host =
            matches!((runs[0].local.0, runs[0].other.0), (Space::Host(_), Space::Host(_)));
        // SAFETY: the caller's contract is these calls'.
        unsafe {
            match (&self.local, self.nixl_for(other)) {
                (Some(local), _) if on_host => local.write(runs, other).map(PendingIo::Local),
                (_, Some(nixl)) => nixl.post(Direction::Write, runs, other).map(PendingIo::Nixl),
                (_, None) => Err(Error::Unsupported("NIXL is not connected to it".into())),
            }
        }
    }

    pub fn send(&self, other: &str, message: &[u8]) -> Result<()> {
        match (&self.local, &self.nixl) {
            (Some(local), _) => local.send(other, message),
            (None, Some(nixl)) => nixl.send(other, message),
            (None, None) => unreachable!("an agent has a transport"),
        }
    }

    /// The local agent, if all that `receive` could find would end a sleep on it. NIXL has to be polled.
    pub fn to_sleep_on(&self) -> Option<&local::Agent> {
        self.local.as_ref().filter(|local| self.nixl.is_none() && local.can_wake())
    }

    /// The messages that have arrived, with their senders. This also lets in other agents' writes.
    pub fn receive(&self) -> Result<Vec<(String, Vec<u8>)>> {
        let through_nixl = self.nixl.as_ref().map_or(Ok(Vec::new()), nixl::Agent::receive)?;
        Ok(self.local.as_ref().map_or(through_nixl, local::Agent::receive))
    }
}
