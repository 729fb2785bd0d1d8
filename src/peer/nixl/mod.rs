//! NIXL as a transport, and the rules that it sets for agents, connections and registered memory. Those
//! rules are applied to every transport, so that all behave alike.

mod greeting;
mod own_agent;
mod regions;
mod transport;

pub use greeting::greet;
pub use own_agent::{AgentId, OwnAgent};
pub use regions::Registered;
pub use transport::NixlTransport;
