//! Moves an operation chunk by chunk, with every hop on its way busy at once.
//!
//! Several *tracks* each take one chunk at a time through the hops, in one slot of staging. So staging
//! is bounded whatever the operation's size. The GPU's hops are all queued at submit, and take turns
//! with the tracks through signals in pinned memory. The pipeline knows a hop only by its trait.
//!
//! A slot still holds its last user's bytes. So what a leg does not fill, because it failed or was
//! cancelled, is never passed on: either the later legs are left out, or those bytes are zeroed first.

mod gpu_handoff;
mod hash_relay;
mod hashing;
mod job;
mod schedule;
mod submit;
mod track;

pub use schedule::{Member, Schedule};
pub use submit::{GpuSide, Pipeline};
