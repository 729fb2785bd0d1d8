//! How messages describe memory and copies.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Tells apart registrations of the same addresses.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Space {
    Host(u64),
    Device(u64),
    /// No release sends this.
    File(i32),
}

#[derive(Serialize, Deserialize)]
pub struct Region {
    pub space: Space,
    pub range: Range<u64>,
}

/// A region that the receiver of the message may write during one exchange.
#[derive(Serialize, Deserialize)]
pub struct LentRegion {
    pub region: Region,
    /// NIXL's description, which is sent only the first time that the region is lent.
    pub description: Option<Vec<u8>>,
}

/// Copies `run` bytes for each block, plane, outer index and inner index.
#[derive(Clone, Serialize, Deserialize)]
pub struct Strided {
    pub counts: [u64; 2],
    pub run: u64,
    pub src: Side,
    pub dst: Side,
}

/// A run starts at `planes[p] + ids[b] * block_stride + outer * strides[0] + inner * strides[1]`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Side {
    pub ids: Vec<u32>,
    pub planes: Vec<u64>,
    pub block_stride: u64,
    pub strides: [u64; 2],
}

/// Copies between a pool and a slot of its owner's.
#[derive(Serialize, Deserialize)]
pub struct Packing {
    pub copies: Vec<Strided>,
    /// The slot is a long one, in device memory.
    pub on_gpu: bool,
}
