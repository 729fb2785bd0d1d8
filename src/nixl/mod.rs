//! NIXL within one process: its agents, and copies between memories or to and from files.

mod agents;
mod copier;
mod runs;

pub use agents::{Nixl, OptionalAgent};
pub use copier::{Copier, NixlCopy};
pub use runs::{Region, for_each_list};
