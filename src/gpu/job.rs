//! One copy or fill for the GPU.

use crate::plan::{GpuCopy, Plan};

/// A plan, and how to run it.
#[derive(Clone, Copy)]
pub struct GpuJob<'a> {
    pub plan: &'a Plan,
    pub copy: GpuCopy,
    /// Of the source and of the destination; see `Pool::seams`.
    pub seams: [&'a [u64]; 2],
    /// Otherwise it uses no staging or table, since making one can wait for another thread's stream.
    pub may_allocate: bool,
}
