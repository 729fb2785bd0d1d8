use super::arguments::{borrow, borrow_array};
use super::pool::kvlift_pool;
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::layout::Ranges;
use crate::plan::Blocks;
use crate::sys::preflight;
use std::sync::Arc;

/// The most ids in one `kvlift_blocks`.
pub const KVLIFT_MAX_BLOCK_COUNT: usize = 16777216;

/// The most bookkeeping that an operation has for each id, and a count for which that is too little to check.
const BYTES_PER_ID: usize = 128;
const FEW_IDS: usize = 16_384;

/// From `start` up to but not including `end`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_range {
    pub start: u32,
    pub end: u32,
}

/// Says which bytes a transfer, fill or checksum is about. Nothing in it is used after the call.
/// A NULL range selects all; a selection with no ids or an empty range selects nothing.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_blocks {
    pub pool: *const kvlift_pool,
    pub ids: *const u32,
    pub count: usize,
    pub layers: *const kvlift_range,
    pub roles: *const kvlift_range,
    /// Counts through the listed blocks taken end to end. It may not cut a cell of several tokens.
    pub tokens: *const kvlift_range,
    pub heads: *const kvlift_range,
}

impl kvlift_blocks {
    /// Each pointer is NULL, or valid for the length of the export's call.
    pub(super) unsafe fn read<'a>(
        pointer: *const Self,
        name: &'static str,
    ) -> Result<(&'a Arc<Context>, Blocks<'a>)> {
        // SAFETY: the caller vouches for it.
        let Self { pool, ids, count, layers, roles, tokens, heads } =
            *unsafe { borrow(pointer, name) }?;
        if count > KVLIFT_MAX_BLOCK_COUNT {
            bail!(OutOfRange, "{name}.count is {count}, but the limit is {KVLIFT_MAX_BLOCK_COUNT}");
        }
        if count > FEW_IDS {
            preflight::check_memory(count * BYTES_PER_ID, || format!("the {count} ids of {name}"))?;
        }
        let within = |error| Error::InvalidArgument(format!("{name}.{error}"));
        let range = |range: *const kvlift_range, field| {
            let read = || {
                // SAFETY: the caller vouches for it.
                unsafe { borrow(range, field) }.map(|range| range.start..range.end).map_err(within)
            };
            (!range.is_null()).then(read).transpose()
        };
        let ranges = Ranges {
            layers: range(layers, "layers")?,
            roles: range(roles, "roles")?,
            tokens: range(tokens, "tokens")?,
            heads: range(heads, "heads")?,
        };
        // SAFETY: the caller vouches for both.
        let (handle, ids) = unsafe {
            (
                borrow(pool, "pool").map_err(within)?,
                borrow_array(ids, count, "ids").map_err(within)?,
            )
        };
        let selection = handle.pool.layout().select(name, ids, &ranges)?;
        Ok((&handle.context, Blocks { pool: &handle.pool, selection }))
    }
}
