//! Works out what to copy, and by which route. It touches no memory, file or device.

mod blocks;
mod chunks;
mod copies;
mod hash_input;
mod joining;
mod mirror;
mod overlap;
mod packing;
mod pairing;
mod pitched;
mod preferences;
mod route;
mod spans;
mod strided;
#[cfg(test)]
mod tests;
mod tiling;

pub use blocks::Blocks;
pub use chunks::{Chunk, Contents, DigestPart, PackedPlaces, layer_groups};
#[cfg(all(test, shuttle))]
pub use chunks::{ChunkSize, Chunks, Saved};
pub use copies::{Pattern, Plan, Source};
pub use hash_input::{HashInput, MAX_HASH_STARTS, Stretch};
pub use joining::{join_alike, repeats_block};
pub use mirror::{Mirror, Stage};
pub use overlap::{BlockRef, Clash, find_clash};
pub use packing::ThroughBuffer;
pub use pairing::spread_skips;
pub use preferences::{GpuMethod, Policy, Preferences};
pub use route::{
    Capabilities, DigestScope, Executor, FileEngine, FilePath, Fork, GpuCopy, GpuDigests,
    GpuDirection, Hop, HostMove, LONG_BATCHED_RUN, LONG_PEER_CHUNK, LONG_SINGLE_RUN,
    LONGEST_PEER_CHUNK, Leg, Method, MethodChooser, MethodQuery, NixlBackend, NixlUses, PEER_CHUNK,
    Path, PeerPath, PipelineRoute, RUNS_PER_RECTANGLE, Route, RouteQuery, Routed, TRACKS, Waypoint,
    Work, check_fits_staging, fewest_layers_per_pass, into_parts, rectangles,
};
pub use spans::{Located, Span, Spans};
pub use strided::{End, Side, Strided};
pub use tiling::{Limits, Tiling};
