//! One end of an operation.

use crate::layout::Selection;
use crate::memory::Pool;
use std::sync::Arc;

/// Bytes of a pool. The selection is of that pool's layout.
pub struct Blocks<'a> {
    pub pool: &'a Arc<Pool>,
    pub selection: Selection<'a>,
}

/// A selection, and where each allocation of its layout starts.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub selection: &'a Selection<'a>,
    pub bases: &'a [u64],
}

impl Blocks<'_> {
    pub fn placed(&self) -> Placed<'_> {
        Placed { selection: &self.selection, bases: self.pool.bases() }
    }
}
