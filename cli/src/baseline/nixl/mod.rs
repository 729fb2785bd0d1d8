//! NIXL as a runtime would use it without kvlift: the baseline of `kvlift bench` for peers.

#[cfg(not(feature = "nixl"))]
mod absent;
#[cfg(feature = "nixl")]
mod agent;
mod memory;

#[cfg(not(feature = "nixl"))]
pub use absent::RawAgent;
#[cfg(feature = "nixl")]
pub use agent::RawAgent;
pub use memory::{Device, Registered};
