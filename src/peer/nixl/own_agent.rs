//! One of our agents. Each connects to any other agent at most once.
//!
//! UCX pairs the n-th endpoints that two agents make for each other. A try that fails still counts, and so
//! does one for an earlier agent at the same TCP port. Only the first pair is sure to share one connection.
//! With any other, a peer may write on after our sends have failed, long messages can vanish, and making an
//! endpoint during a write can crash the process. So a peer that an agent has tried before is reached from
//! another agent, which it has never met.

use super::regions::Regions;
use crate::error::Result;
use crate::peer::transport::Transport;
use crate::peer::wire::{Address, Envelope, Message};
use std::collections::HashSet;
use std::hash::BuildHasher;

/// Is never used again for another agent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct AgentId(pub u64);

impl AgentId {
    /// The agent that metadata names. It lasts as long as the context, and the others as long as they
    /// have a connection.
    pub const PUBLIC: Self = Self(0);
}

pub struct OwnAgent {
    /// It comes first, so that memory is deregistered before the transport goes.
    pub regions: Regions,
    pub transport: Box<dyn Transport>,
    pub address: Address,
    /// Hashes of the names and listeners that it has tried. A collision only costs another agent.
    tried: HashSet<u64>,
}

impl OwnAgent {
    /// `has_gpu` says that the transport may touch device memory.
    pub fn new(transport: Box<dyn Transport>, has_gpu: bool) -> Result<Self> {
        let address = transport.address()?;
        Ok(Self { regions: Regions::new(has_gpu), transport, address, tried: HashSet::new() })
    }

    fn hashes(&self, other: &str, address: &Address) -> Vec<u64> {
        let names = address.listeners.iter().map(String::as_str).chain([other]);
        names.map(|name| self.tried.hasher().hash_one(name)).collect()
    }

    pub fn has_tried(&self, other: &str, address: &Address) -> bool {
        self.hashes(other, address).iter().any(|hash| self.tried.contains(hash))
    }

    pub fn connect(&mut self, other: &str, address: &Address) -> Result<()> {
        self.tried.extend(self.hashes(other, address));
        self.transport.connect(other, address)
    }

    /// Refuses a greeting. A short message does arrive over a later connection, which is good for nothing else.
    pub fn turn_away(&mut self, other: &str, address: &Address) -> Result<()> {
        let refusal = Envelope { exchange: 0, message: Message::TriedBefore }.to_bytes()?;
        self.connect(other, address)?;
        let sent = self.transport.send(other, &refusal);
        self.transport.disconnect(other);
        sent
    }
}
