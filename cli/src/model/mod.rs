//! The KV-cache geometries of real models, with 16-bit values.

mod arguments;
mod geometry;
mod known;

pub use arguments::Arguments;
pub use geometry::{Geometry, Placement};
pub use known::{MODELS, Model};
