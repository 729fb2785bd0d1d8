//! Registered memory, and pools: layouts bound to it.

pub mod activity;
mod alias;
mod allocate;
mod drop_report;
mod file;
mod pool;
mod register;
mod remote;
mod stamp;
mod window;

pub use alias::{Alias, PoolRegistry};
pub use allocate::allocate;
pub use drop_report::{DropReport, Dropped};
pub use file::{PoolFile, open_file};
pub use pool::{Backing, Pool, PoolUse};
pub use register::Registrar;
pub use remote::{DevicePaths, Reach, RemotePool, Session};

use crate::error::{Result, bail};
use crate::primitives::Instant;
use crate::sys::file::{File, Stamped};
use crate::sys::nixl;
use activity::Activity;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;
use window::Window;

/// In an exit handler that runs after NIXL's, work with peers can never end.
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

/// Peers' metadata has these in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Storage {
    System,
    Pinned,
    Device,
    File,
    Remote,
}

impl Storage {
    pub fn is_host(self) -> bool {
        matches!(self, Self::System | Self::Pinned)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::System => "system",
            Self::Pinned => "pinned",
            Self::Device => "device",
            Self::File => "file",
            Self::Remote => "remote",
        })
    }
}

/// A range that was found to be of its kind of storage throughout.
pub struct Memory {
    pub storage: Storage,
    /// In a file, the offset.
    pub address: u64,
    file: Option<Arc<File>>,
    /// Present if the file was opened by its path.
    stamped: Option<Arc<Stamped>>,
    pub size: u64,
    writable: bool,
    /// False for device memory that another process cannot map.
    pub shareable: bool,
    /// Where one of the driver's allocations or registrations ends and the next begins. The copy
    /// engine refuses a copy across such an address.
    seams: Vec<u64>,
    pub drop_report: DropReport,
    /// The parts that other addresses may reach too, ascending.
    mapped: Vec<Window>,
    /// Keeps memory that kvlift allocated alive.
    _owner: Option<Arc<dyn Send + Sync>>,
    users: Mutex<Users>,
}

#[derive(Default)]
struct Users {
    pools: Vec<Weak<Activity>>,
    unregistered: bool,
}

impl Memory {
    fn borrowed(storage: Storage, address: u64, size: u64) -> Self {
        let (file, seams, drop_report, mapped, _owner, users) = Default::default();
        Self {
            storage,
            address,
            size,
            writable: true,
            shareable: true,
            file,
            stamped: None,
            seams,
            drop_report,
            mapped,
            _owner,
            users,
        }
    }

    /// Closes every pool over this memory to new work, then waits for the work in flight.
    pub fn unregister(memories: &[Arc<Self>], timeout: Duration) -> Result<()> {
        let timeout = if nixl::has_stopped() { timeout.min(PATIENCE_AT_EXIT) } else { timeout };
        let (deadline, mut pools) = (Instant::now().checked_add(timeout), Vec::new());
        for memory in memories {
            let mut users = memory.users.lock();
            users.unregistered = true;
            pools.extend(users.pools.iter().filter_map(Weak::upgrade));
        }
        pools.iter().for_each(|pool| pool.close());
        if !pools.iter().all(|pool| pool.drain(deadline)) {
            bail!(Timeout, "the memory is still in use after {timeout:?}: do not free it yet");
        }
        Ok(())
    }

    /// Tells this memory of a pool over it; false if it has been unregistered.
    fn attach(&self, pool: &Arc<Activity>) -> bool {
        let mut users = self.users.lock();
        users.pools.retain(|pool| pool.strong_count() > 0);
        users.pools.push(Arc::downgrade(pool));
        !users.unregistered
    }
}
