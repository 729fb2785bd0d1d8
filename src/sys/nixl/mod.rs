//! NIXL, loaded at run time. Without the `nixl` feature, loading fails and no agent can exist.

#[cfg(not(feature = "nixl"))]
mod absent;
#[cfg(feature = "nixl")]
mod agent;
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
#[cfg(feature = "nixl")]
mod ucx;

#[cfg(not(feature = "nixl"))]
pub use absent::{Agent, Library, PendingIo, Registration, has_stopped};
#[cfg(feature = "nixl")]
pub use {
    agent::{Agent, PendingIo, Registration},
    library::{Library, has_stopped},
};

pub use devices::has_rdma;

use crate::error::{Result, bail};
use serde::{Deserialize, Serialize};
use std::os::fd::RawFd;

/// An address space, as NIXL tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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
    /// UCX within this process. It opens no network port.
    Loopback {
        cuda: bool,
    },
    /// UCX between processes of one user on this machine, with CUDA. It opens no network port.
    BetweenGpus,
    /// UCX with one value of `UCX_TLS`, on devices that commas separate.
    Network {
        transports: &'a str,
        devices: &'a str,
    },
}

/// A restarted process must not be taken for the one before.
pub fn unique_name() -> Result<String> {
    let mut random = [0u8; 16];
    // SAFETY: the buffer has the length given.
    if unsafe { libc::getrandom(random.as_mut_ptr().cast(), random.len(), 0) } != 16 {
        bail!(System, "could not get random bytes: {}", std::io::Error::last_os_error());
    }
    Ok(format!("kvlift-{}-{:032x}", std::process::id(), u128::from_ne_bytes(random)))
}
