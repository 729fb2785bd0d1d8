//! Works out what to copy, and by which route. It touches no memory, file or device.

mod blocks;
mod chunks;
mod copies;
mod hash_input;
mod packing;
mod preferences;
mod route;
mod strided;
#[cfg(test)]
mod tests;
mod tiling;

pub use blocks::Blocks;
pub use chunks::{Chunk, Contents};
#[cfg(all(test, shuttle))]
pub use chunks::{Chunks, Saved};
pub use copies::{Pattern, Plan, Source, for_each_range};
pub use hash_input::{HashInput, MAX_HASH_STARTS, Stretch};
pub use packing::ThroughBuffer;
pub use preferences::{GpuMethod, Policy, Preferences};
pub use route::{
    Capabilities, Executor, FileEngine, FilePath, Fork, GpuCopy, GpuDigests, GpuDirection,
    HostMove, LONG_PEER_CHUNK, LONGEST_PEER_CHUNK, Leg, Method, MethodChooser, NixlBackend,
    NixlUses, PEER_CHUNK, Path, PeerPath, PipelineRoute, Route, RouteQuery, TRACKS, Work,
};
#[cfg(all(test, shuttle))]
pub use route::{Hop, Waypoint};
pub use strided::{End, Side, Strided};
pub use tiling::{Limits, Tiling};
