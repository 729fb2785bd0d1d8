//! Decides how a plan runs: its hops, where it hashes, and its engines. Nothing decides again.
//!
//! `docs/performance.md` has the measurements behind each threshold.

mod choice;
mod digests;
mod file;
mod gpu;
mod leg;
mod packed;
mod parts;
mod passes;
mod path;
mod peer;
mod pipeline;
mod query;
mod tier;

pub use choice::{Executor, Route};
pub use digests::{Fork, GpuDigests};
pub use file::{FileEngine, FilePath};
pub use gpu::{
    GpuDirection, LONG_BATCHED_RUN, LONG_SINGLE_RUN, Method, MethodChooser, MethodQuery,
    RUNS_PER_RECTANGLE, rectangles,
};
pub use leg::{Hop, Leg, Waypoint};
pub use packed::check_fits_staging;
pub use parts::{Routed, into_parts};
pub use passes::fewest_layers_per_pass;
pub use path::{GpuCopy, Path};
pub use peer::{LONG_PEER_CHUNK, LONGEST_PEER_CHUNK, PEER_CHUNK, PeerPath};
pub use pipeline::{HostMove, PipelineRoute, TRACKS};
pub use query::{Capabilities, DigestScope, NixlBackend, NixlUses, RouteQuery, Work};
