//! Runs two machines against each other, with delays and faults that a seed chooses.
//!
//! Each chunk is one number, which moves between the cells of a plain model of memory. `ledger` and
//! `memory` check the protocol's promises as that happens.

mod actions;
mod ledger;
mod memory;
mod resources;
mod scenario;
mod steps;
mod world;
