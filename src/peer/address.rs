//! How to connect to an agent.

use crate::error::{Result, bail};
use crate::memory::DevicePaths;
use serde::{Deserialize, Serialize};

/// Starts the `connection` of a local agent, and names the version of its frames. NIXL's descriptions
/// start otherwise, and NIXL refuses this one.
const LOCAL: &[u8] = b"kvlift-local-1\0";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Address {
    /// NIXL's own description. Or else `LOCAL`, and then such a description if it has a NIXL agent too.
    pub connection: Vec<u8>,
    /// Its TCP listeners, as "ip:port".
    pub listeners: Vec<String>,
}

/// An agent's transport, with NIXL's description of it.
pub enum Way<'a> {
    Local(Option<&'a [u8]>),
    Network(&'a [u8]),
}

impl Address {
    pub fn local(description: Option<&[u8]>) -> Self {
        Self {
            connection: [LOCAL, description.unwrap_or_default()].concat(),
            listeners: Vec::new(),
        }
    }

    pub fn way(&self) -> Way<'_> {
        match self.connection.strip_prefix(LOCAL) {
            Some(rest) => Way::Local(Some(rest).filter(|rest| !rest.is_empty())),
            None => Way::Network(&self.connection),
        }
    }

    /// What an agent at this address can do with one at the other. It fails if they cannot connect.
    pub fn paths_to(&self, other: &Self) -> Result<DevicePaths> {
        match (self.way(), other.way()) {
            (Way::Network(_), Way::Network(_)) => Ok(DevicePaths::All),
            (Way::Local(Some(_)), Way::Local(Some(_))) => Ok(DevicePaths::BetweenGpus),
            (Way::Local(_), Way::Local(_)) => Ok(DevicePaths::None),
            (Way::Local(_), Way::Network(_)) => bail!(
                Peer,
                "the peer uses UCX, but this context has only the local transport: set its \
                 nixl.devices (\"lo\" on one machine), with the automatic or TCP transport"
            ),
            (Way::Network(_), Way::Local(_)) => bail!(
                Peer,
                "the peer has only the local transport, but this context uses the network: set the \
                 peer's nixl.devices too, or on one machine leave nixl.devices and nixl.transport \
                 unset on both sides"
            ),
        }
    }
}
