//! How memory is described to an agent.

/// The one range that an agent registers.
#[derive(Debug)]
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
pub struct Registered {
    pub address: u64,
    pub size: u64,
    pub device: Device,
}

/// The ordinal of a GPU, or `None` for host memory.
pub type Device = Option<u32>;
