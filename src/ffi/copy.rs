//! A source and a destination.

use super::blocks::kvlift_blocks;

/// The two sides of one copy.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_copy {
    pub src: kvlift_blocks,
    pub dst: kvlift_blocks,
}
