//! Two blocks that share a byte.

use crate::plan::blocks::Blocks;
use crate::plan::strided::End;

/// A block that one of the copies names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockRef {
    pub copy: usize,
    pub end: End,
    pub entry: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clash {
    pub written: BlockRef,
    /// Read or written.
    pub other: BlockRef,
}

/// One end of one of the copies.
#[derive(Clone, Copy)]
pub(super) struct EndRef<'a> {
    pub copy: usize,
    pub end: End,
    pub blocks: &'a Blocks<'a>,
}

impl EndRef<'_> {
    pub fn block(&self, entry: usize) -> BlockRef {
        BlockRef { copy: self.copy, end: self.end, entry }
    }
}
