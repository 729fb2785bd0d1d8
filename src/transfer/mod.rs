//! Transfers, fills and checksums: validate, plan, route, execute, complete.

mod admission;
mod checksum;
mod completion;
mod counters;
mod gpu;
mod herald;
mod host;
mod ledger;
mod nixl;
mod operation;
pub mod pipeline;
pub mod plan;
mod preferences;
mod remote;
pub mod request;
mod resources;
mod route;
mod survey;
mod timeline;
mod validate;
mod verified;

pub use admission::{Admission, MAX_IN_FLIGHT};
pub use checksum::checksum;
pub use counters::Totals;
pub use ledger::{Receiver, Verification};
pub use nixl::{NixlSettings, Transport};
pub use operation::Operation;
pub use plan::{End, Pattern};
pub use preferences::{GpuMethod, Policy, Preferences};
pub use remote::{Greeting, Task};
pub use request::{Harm, Request};
pub use resources::{Resources, Settings};
pub use route::{FileEngine, FilePath, Link, Method, Path, RemotePath, Route};
pub use timeline::Order;

use crate::layout::Selection;
use crate::memory::Pool;
use crate::sys::priority::Priority;
use plan::Placed;
use std::sync::Arc;
use std::time::Duration;

/// Bytes of a pool. The selection is of that pool's layout.
pub struct Blocks<'a> {
    pub pool: &'a Arc<Pool>,
    pub selection: Selection<'a>,
}

impl Blocks<'_> {
    fn placed(&self) -> Placed<'_> {
        Placed { selection: &self.selection, bases: self.pool.bases() }
    }
}

#[derive(Clone, Copy)]
pub struct Options {
    pub order: Order,
    pub priority: Priority,
    pub preferences: Preferences,
    /// How long a peer may take over each answer. `None` gives the context's limit.
    pub timeout: Option<Duration>,
    /// The caller leaves the blocks of a failed transfer with a peer alone while they are unsettled.
    pub peer_in_place: bool,
}
