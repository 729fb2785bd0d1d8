//! NIXL, loaded at run time. Without the `nixl` feature, loading fails and no agent can exist.

#[cfg(not(feature = "nixl"))]
mod absent;
#[cfg(feature = "nixl")]
mod agent;
#[cfg(feature = "nixl")]
mod library;

#[cfg(not(feature = "nixl"))]
pub use absent::{Agent, Flight, Library, Registration, has_stopped};
#[cfg(feature = "nixl")]
pub use {
    agent::{Agent, Flight, Registration},
    library::{Library, has_stopped},
};

use serde::{Deserialize, Serialize};
use std::os::fd::RawFd;

/// An address space, as NIXL tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Space {
    /// The number means nothing to NIXL, but keeps registrations of the same addresses apart.
    Host(u64),
    /// UCX takes any number too. Other backends need the GPU's ordinal.
    Device(u64),
    File(RawFd),
}

/// One contiguous copy. Within a list, all local ends are of one kind of space, as are all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub local: (Space, u64),
    pub other: (Space, u64),
    pub size: u64,
}

#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
pub enum Backend<'a> {
    Posix {
        io_uring: bool,
    },
    Gds,
    /// UCX within this process. It opens no socket.
    Loopback {
        cuda: bool,
    },
    /// UCX with one value of `UCX_TLS`, on devices that commas separate.
    Network {
        transports: &'a str,
        devices: &'a str,
    },
}

/// Whether any of these devices, named as UCX does, is an RDMA adapter.
pub fn has_rdma(devices: &str) -> bool {
    devices.split(',').filter_map(|device| device.split_once(':')).any(|(adapter, _)| {
        std::path::Path::new("/sys/class/infiniband").join(adapter).join("ports").exists()
    })
}
