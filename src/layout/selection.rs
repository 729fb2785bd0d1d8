//! "Which bytes": block ids and ranges, checked against a layout.

use super::{Layout, Plane};
use crate::error::{Result, bail};
use std::ops::Range;

/// The caller's ranges; `None` selects all.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pub layers: Option<Range<u32>>,
    pub roles: Option<Range<u32>>,
    pub tokens: Option<Range<u32>>,
    pub heads: Option<Range<u32>>,
}

/// Every id and range in it is in bounds: only `Layout::select` makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection<'a> {
    /// The argument's name, for errors.
    pub name: &'static str,
    pub layout: &'a Layout,
    pub ids: &'a [u32],
    pub layers: Range<u32>,
    pub roles: Range<u32>,
    /// Counts through the listed blocks taken end to end.
    pub tokens: Range<u64>,
    pub heads: Range<u32>,
}

/// Neighbouring entries of the id list that have the same tokens selected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Piece {
    pub entries: Range<usize>,
    pub tokens: Range<u32>,
}

impl Layout {
    pub fn select<'a>(
        &'a self,
        name: &'static str,
        ids: &'a [u32],
        ranges: &Ranges,
    ) -> Result<Selection<'a>> {
        // The fold vectorises, unlike a search, which is left to the error path.
        if ids.iter().fold(false, |beyond, id| beyond | (*id >= self.blocks))
            && let Some(entry) = ids.iter().position(|id| *id >= self.blocks)
        {
            let (id, blocks, last) = (ids[entry], self.blocks, self.blocks - 1);
            bail!(
                OutOfRange,
                "{name}.ids[{entry}] is {id}, but the pool has {blocks} blocks (0 to {last})"
            );
        }
        let resolve = |axis: &str, range: &Option<Range<u32>>, owner: &str, count: u64| {
            let Some(Range { start, end }) = *range else { return Ok(0..count) };
            if start > end {
                bail!(
                    InvalidArgument,
                    "{name}.{axis} is [{start}, {end}), which ends before it starts"
                );
            }
            if u64::from(end) > count {
                bail!(OutOfRange, "{name}.{axis} is [{start}, {end}), but {owner} {count} {axis}");
            }
            Ok(start.into()..end.into())
        };
        let of_pool = |axis, range, count: u32| {
            resolve(axis, range, "the pool has", count.into())
                .map(|range| range.start as u32..range.end as u32)
        };
        let listed_tokens = ids.len() as u64 * u64::from(self.tokens);
        let selection = Selection {
            name,
            layout: self,
            ids,
            layers: of_pool("layers", &ranges.layers, self.layers)?,
            roles: of_pool("roles", &ranges.roles, self.roles)?,
            tokens: resolve("tokens", &ranges.tokens, "the listed blocks hold", listed_tokens)?,
            heads: of_pool("heads", &ranges.heads, self.heads)?,
        };
        let Range { start, end } = selection.tokens;
        let cuts = |tokens: &u64| !start.is_multiple_of(*tokens) || !end.is_multiple_of(*tokens);
        if self.groups_tokens
            && !selection.is_empty()
            && let Some(tokens) =
                selection.planes().map(|(_, plane)| plane.shape.tokens_per_cell.into()).find(cuts)
        {
            bail!(
                InvalidArgument,
                "{name}.tokens is [{start}, {end}), which cuts a cell: a selected role interleaves {tokens} tokens"
            );
        }
        Ok(selection)
    }
}

impl<'a> Selection<'a> {
    pub fn token_count(&self) -> u64 {
        self.tokens.end - self.tokens.start
    }

    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
            || self.roles.is_empty()
            || self.tokens.is_empty()
            || self.heads.is_empty()
    }

    /// The selected planes in logical order, each with its layer.
    pub fn planes(&self) -> impl Iterator<Item = (u32, &'a Plane)> + use<'a> {
        let (layout, roles) = (self.layout, self.roles.clone());
        self.layers.clone().flat_map(move |layer| {
            roles.clone().map(move |role| (layer, layout.plane(layer, role)))
        })
    }

    /// The tokens selected in the block at `ids[entry]`, counted from that block's start.
    pub fn tokens_of(&self, entry: usize) -> Range<u32> {
        let page = u64::from(self.layout.tokens);
        let within = |token: u64| token.saturating_sub(entry as u64 * page).min(page) as u32;
        within(self.tokens.start)..within(self.tokens.end)
    }

    /// The touched blocks in order: a partial one, whole ones, a partial one, where they exist.
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let page = u64::from(self.layout.tokens);
        let (first, end) = (self.tokens.start / page, self.tokens.end.div_ceil(page));
        let whole_start = self.tokens.start.div_ceil(page);
        let whole_end = (self.tokens.end / page).max(whole_start);
        [first..whole_start, whole_start..whole_end, whole_end..end]
            .into_iter()
            .filter(|entries| !entries.is_empty() && !self.is_empty())
            .map(|entries| Piece {
                tokens: self.tokens_of(entries.start as usize),
                entries: entries.start as usize..entries.end as usize,
            })
    }

    /// The same selection, of only these of its tokens, counted from its first.
    pub fn narrowed(&self, tokens: Range<u64>) -> Self {
        Self {
            tokens: self.tokens.start + tokens.start..self.tokens.start + tokens.end,
            ..self.clone()
        }
    }

    pub fn save(&self) -> SavedSelection {
        let Self { name, ids, layers, roles, tokens, heads, .. } = self.clone();
        SavedSelection { name, ids: ids.to_vec(), layers, roles, tokens, heads }
    }
}

/// A selection that has its own copy of the ids.
pub struct SavedSelection {
    name: &'static str,
    ids: Vec<u32>,
    layers: Range<u32>,
    roles: Range<u32>,
    tokens: Range<u64>,
    heads: Range<u32>,
}

impl SavedSelection {
    /// `layout` is the one that it was selected from.
    pub fn of<'a>(&'a self, layout: &'a Layout) -> Selection<'a> {
        let (layers, roles, tokens, heads) =
            (self.layers.clone(), self.roles.clone(), self.tokens.clone(), self.heads.clone());
        Selection { name: self.name, layout, ids: &self.ids, layers, roles, tokens, heads }
    }
}
