//! Worker threads, pollers and free lists.

mod free_list;
mod keyed_free_list;
mod poller;
mod priority;
mod workers;

pub use free_list::{FreeList, Lease};
pub use keyed_free_list::{Claim, KeyedFreeList};
pub use poller::{Pace, Poller};
pub use priority::{Priority, PriorityQueue};
pub use workers::Workers;
