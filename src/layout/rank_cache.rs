//! Checks that a rank's pool and blocks can hold what its shard says that it has.

use super::block_pairs::BlockTable;
use super::definition::Layout;
use super::shard::Shard;
use crate::error::{Result, bail};
use std::ops::Range;

/// Where one rank keeps its part of a request.
pub struct RankCache<'a> {
    /// The argument's name, for errors.
    pub name: &'static str,
    pub shard: Shard<'a>,
    pub layout: &'a Layout,
    pub ids: &'a [u32],
}

impl<'a> RankCache<'a> {
    /// The table reaches every one of the request's `tokens` that the rank holds.
    pub fn table(&self, layers: u32, heads: u32, tokens: &Range<u32>) -> Result<BlockTable<'a>> {
        let Self { name, shard, layout, ids } = *self;
        let share = shard.share(layers, heads)?;
        if (layout.layers as usize) < share.layers.len()
            || layout.heads as usize != share.heads.len()
        {
            bail!(
                ShapeMismatch,
                "{name}.pool has {} layers and {} heads, but {name}.shard holds {} and {}",
                layout.layers,
                layout.heads,
                share.layers.len(),
                share.heads.len()
            );
        }
        let held = shard.tokens()?.indices(tokens);
        let page_size = layout.tokens;
        let needed = held.end.div_ceil(page_size);
        if !held.is_empty() && ids.len() < needed as usize {
            bail!(
                OutOfRange,
                "{name}.count is {}, but the rank's {} tokens need {needed} blocks of {page_size}",
                ids.len(),
                held.end
            );
        }
        Ok(BlockTable { ids, page_size })
    }
}
