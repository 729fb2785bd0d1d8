//! Our agents. Each connects to any other agent at most once.
//!
//! UCX pairs the n-th endpoints that two agents make for each other. A try that fails still counts, and so
//! does one for an earlier agent at the same TCP port. Only the first pair is sure to share one connection.
//! With any other, a peer may write on after our sends have failed, long messages can vanish, and making an
//! endpoint during a write can crash the process. So a peer that an agent has tried before is reached from
//! another, which is a stranger to it.

use super::address::Address;
use super::agent::Agent;
use super::message::{Envelope, Message};
use super::regions::Regions;
use crate::error::Result;
use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

/// The one that metadata names. It lasts as long as the context, and the others as long as they have a link.
pub const PUBLIC: u64 = 0;

pub struct Port {
    pub regions: Regions,
    pub agent: Arc<Agent>,
    pub address: Address,
    /// Hashes of the names and listeners that it has tried. A collision only costs another agent.
    tried: HashSet<u64>,
}

impl Port {
    pub fn new(agent: Agent) -> Result<Self> {
        let address = agent.address()?;
        let agent = Arc::new(agent);
        Ok(Self { regions: Regions::new(agent.clone()), agent, address, tried: HashSet::new() })
    }

    fn marks(&self, name: &str, other: &Address) -> Vec<u64> {
        let marks = other.listeners.iter().map(String::as_str).chain([name]);
        marks.map(|mark| self.tried.hasher().hash_one(mark)).collect()
    }

    pub fn has_tried(&self, name: &str, other: &Address) -> bool {
        self.marks(name, other).iter().any(|mark| self.tried.contains(mark))
    }

    pub fn connect(&mut self, name: &str, other: &Address) -> Result<()> {
        self.tried.extend(self.marks(name, other));
        self.agent.connect(name, other)
    }

    /// A short message does arrive over a later connection, which is good for nothing else.
    pub fn turn_away(&mut self, name: &str, other: &Address) -> Result<()> {
        self.connect(name, other)?;
        let refusal = Envelope { exchange: 0, message: Message::TriedBefore }.to_bytes();
        let sent = refusal.and_then(|refusal| self.agent.send(name, &refusal));
        self.agent.forget(name);
        sent
    }
}

/// By a number that is never used again.
pub type Ports = BTreeMap<u64, Port>;
