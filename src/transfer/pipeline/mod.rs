//! Moves an operation chunk by chunk, with every link on its way busy at once.
//!
//! This serves whatever needs host threads and more than a plain copy: files, peers, pageable memory to
//! or from the GPU, and digests. Several *tracks* each take one chunk at a time through its steps, in
//! one slot of staging, so staging is bounded whatever the operation's size. The GPU's legs are all
//! queued at submit and meet the tracks through flags; no step calls CUDA.
//!
//! A slot still holds its last user's bytes. So what a leg does not fill, because it failed or was
//! cancelled, is never passed on: either the later legs are left out, or those bytes are zeroed first.

mod backlog;
mod failed_ranges;
mod file_legs;
mod gpu_legs;
mod peer_legs;
mod recipe;
mod slots;
mod submit;
mod track;

pub use recipe::{Place, Recipe, RemoteEnd};
pub use slots::Staging;
pub use submit::Pipeline;

/// Chunks in flight for one operation.
pub const TRACKS: usize = 4;
