//! Puts work in order on CUDA streams, also work that host threads do.

mod backlog;
mod host_work;
mod order;
mod queue;
mod scheduler;
mod signal;
mod signal_waiter;
mod slab;

pub use backlog::BacklogRule;
pub use host_work::{HostOrder, HostWork};
pub use order::{Order, WaitsFor, WorkClass};
pub use queue::Queue;
pub use scheduler::Scheduler;
pub use signal::Signal;
pub use signal_waiter::Broken;
pub use slab::Pinned;
