//! Our NIXL agents. Each connects to any other agent at most once.
//!
//! UCX pairs the n-th endpoints that two agents make for each other, and a try that fails still counts. Only
//! the first pair is sure to share one connection. With any other, a peer may write on after our sends have
//! failed, long messages can vanish, and making an endpoint during a write can crash the process. So a peer
//! that an agent has tried before is reached from another, which is a stranger to it.

use super::message::{Envelope, Message};
use super::regions::Regions;
use crate::error::Result;
use crate::sys::nixl::Agent;
use std::collections::{BTreeMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;

/// The one that metadata names. It lasts as long as the context, and the others as long as they have a link.
pub const PUBLIC: u64 = 0;

pub struct Port {
    pub regions: Regions,
    pub agent: Arc<Agent>,
    /// How other agents connect to this one.
    pub connection: Arc<[u8]>,
    /// Hashes of the names that it has tried. A collision only costs another agent.
    tried: HashSet<u64>,
}

impl Port {
    pub fn new(agent: Agent) -> Result<Self> {
        let (connection, agent) = (agent.describe(None)?.into(), Arc::new(agent));
        Ok(Self { regions: Regions::new(agent.clone()), agent, connection, tried: HashSet::new() })
    }

    pub fn has_tried(&self, name: &str) -> bool {
        self.tried.contains(&self.tried.hasher().hash_one(name))
    }

    pub fn connect(&mut self, name: &str, connection: &[u8]) -> Result<()> {
        self.tried.insert(self.tried.hasher().hash_one(name));
        self.agent.learn(name, connection)
    }

    /// A short message does arrive over a later connection, which is good for nothing else.
    pub fn turn_away(&mut self, name: &str, connection: &[u8]) -> Result<()> {
        self.connect(name, connection)?;
        let refusal = Envelope { exchange: 0, message: Message::TriedBefore }.to_bytes();
        let sent = refusal.and_then(|refusal| self.agent.send(name, &refusal));
        self.agent.forget(name);
        sent
    }
}

/// By a number that is never used again.
pub type Ports = BTreeMap<u64, Port>;
