//! NIXL, loaded at run time. Without the `nixl` feature, loading fails and no agent can exist.

#[cfg(not(feature = "nixl"))]
mod absent;
#[cfg(feature = "nixl")]
mod agent;
#[cfg(feature = "nixl")]
mod calls;
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
mod devices;
#[cfg(feature = "nixl")]
mod library;
#[cfg(feature = "nixl")]
mod objects;
#[cfg(feature = "nixl")]
mod plugins;
#[cfg(feature = "nixl")]
mod settings;
mod types;
#[cfg(feature = "nixl")]
mod ucx;

#[cfg(not(feature = "nixl"))]
pub use absent::{Agent, Library, PendingIo, Registration, has_stopped};
#[cfg(feature = "nixl")]
pub use {
    agent::{Agent, PendingIo, Registration},
    calls::has_stopped,
    library::Library,
};

pub use devices::has_rdma;
pub use types::{Backend, Run, Space, unique_name};
