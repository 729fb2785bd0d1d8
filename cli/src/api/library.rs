//! The calls that need no handle.

use super::call::{check, text};
use anyhow::Result;
use kvlift::ffi::*;

pub fn version() -> String {
    text(kvlift_version())
}

pub fn heads_of_a_rank(kv_heads: u32, tp: u32) -> Result<u32> {
    let shard = kvlift_shard { tp, ..Default::default() };
    let empty = kvlift_range { start: 0, end: 0 };
    let mut share = kvlift_share { layers: empty, heads: empty };
    // SAFETY: both pointers come from references.
    check(unsafe { kvlift_shard_get_share(1, kv_heads, &shard, &mut share) })?;
    Ok(share.heads.end - share.heads.start)
}
