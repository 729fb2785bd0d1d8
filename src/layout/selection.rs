//! Selections: block ids and ranges, checked against a layout.

use super::definition::Layout;
use super::plane::Plane;
use crate::error::{Result, bail};
use std::ops::Range;

/// The id that stands for no block. No layout has a block of this number.
pub const SKIPPED: u32 = u32::MAX;

/// The caller's ranges; `None` selects all.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    pub layers: Option<Range<u32>>,
    pub roles: Option<Range<u32>>,
    pub tokens: Option<Range<u32>>,
    pub heads: Option<Range<u32>>,
    /// The ids may include `SKIPPED`.
    pub may_skip: bool,
}

/// Every id and range in it is in bounds: only `Layout::select` makes one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Selection<'a> {
    /// The argument's name, for errors.
    pub name: &'static str,
    pub layout: &'a Layout,
    pub ids: &'a [u32],
    /// Some of the ids may be `SKIPPED`.
    pub has_skips: bool,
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
        check_ids(name, ids, self.blocks, ranges.may_skip)?;
        let listed_tokens = ids.len() as u64 * u64::from(self.tokens);
        let selection = Selection {
            name,
            layout: self,
            ids,
            has_skips: ranges.may_skip && ids.contains(&SKIPPED),
            layers: pool_range(name, "layers", &ranges.layers, self.layers)?,
            roles: pool_range(name, "roles", &ranges.roles, self.roles)?,
            tokens: token_range(name, &ranges.tokens, listed_tokens)?,
            heads: pool_range(name, "heads", &ranges.heads, self.heads)?,
        };
        if self.groups_tokens && !selection.is_empty() {
            selection.check_whole_cells()?;
        }
        Ok(selection)
    }
}

fn check_ids(name: &str, ids: &[u32], blocks: u32, may_skip: bool) -> Result<()> {
    let is_beyond = |id: &u32| (*id >= blocks) & !(may_skip & (*id == SKIPPED));
    // The fold vectorises, unlike a search, which is left to the error path.
    let any_beyond = ids.iter().fold(false, |beyond, id| beyond | is_beyond(id));
    if any_beyond && let Some(entry) = ids.iter().position(is_beyond) {
        let id = ids[entry];
        let last = blocks - 1;
        let hint = if id == SKIPPED {
            "; KVLIFT_FLAG_SKIP_IDS lets a transfer skip it, but not a fill or a checksum"
        } else {
            ""
        };
        bail!(
            OutOfRange,
            "{name}.ids[{entry}] is {id}, but the pool has {blocks} blocks (0 to {last}){hint}"
        );
    }
    Ok(())
}

/// The selected layers, roles or heads, of which the pool has `count`.
fn pool_range(
    name: &str,
    axis: &str,
    given: &Option<Range<u32>>,
    count: u32,
) -> Result<Range<u32>> {
    let Some(Range { start, end }) = *given else { return Ok(0..count) };
    check_ascending(name, axis, start, end)?;
    if end > count {
        bail!(OutOfRange, "{name}.{axis} is [{start}, {end}), but the pool has {count} {axis}");
    }
    Ok(start..end)
}

/// The selected tokens, of which the listed blocks hold `count`.
fn token_range(name: &str, given: &Option<Range<u32>>, count: u64) -> Result<Range<u64>> {
    let Some(Range { start, end }) = *given else { return Ok(0..count) };
    check_ascending(name, "tokens", start, end)?;
    if u64::from(end) > count {
        bail!(
            OutOfRange,
            "{name}.tokens is [{start}, {end}), but the listed blocks hold {count} tokens"
        );
    }
    Ok(start.into()..end.into())
}

fn check_ascending(name: &str, axis: &str, start: u32, end: u32) -> Result<()> {
    if start > end {
        bail!(InvalidArgument, "{name}.{axis} is [{start}, {end}), which ends before it starts");
    }
    Ok(())
}

impl<'a> Selection<'a> {
    /// Refuses a token range that starts or ends inside a cell of several tokens.
    fn check_whole_cells(&self) -> Result<()> {
        let name = self.name;
        let Range { start, end } = self.tokens;
        for (_, plane) in self.planes() {
            let tokens = u64::from(plane.shape.tokens_per_cell);
            if !start.is_multiple_of(tokens) || !end.is_multiple_of(tokens) {
                bail!(
                    InvalidArgument,
                    "{name}.tokens is [{start}, {end}), which cuts a cell: a selected role interleaves {tokens} tokens"
                );
            }
        }
        Ok(())
    }

    pub fn token_count(&self) -> u64 {
        self.tokens.end - self.tokens.start
    }

    pub fn is_empty(&self) -> bool {
        self.tokens.is_empty()
            || self.heads.is_empty()
            || !self.layout.has_any(self.layers.clone(), self.roles.clone())
    }

    /// The selected planes in logical order, each with its layer. Absent ones are left out.
    pub fn planes(&self) -> impl Iterator<Item = (u32, &'a Plane)> + use<'a> {
        self.planes_with_absent().filter(|(_, plane)| plane.is_present())
    }

    /// As `planes`, but with one for every selected layer and role.
    pub fn planes_with_absent(&self) -> impl Iterator<Item = (u32, &'a Plane)> + use<'a> {
        let layout = self.layout;
        let roles = self.roles.clone();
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

    /// The blocks that have selected tokens, in up to three pieces: a partial first block, the
    /// whole blocks, and a partial last block.
    pub fn pieces(&self) -> impl Iterator<Item = Piece> {
        let page = u64::from(self.layout.tokens);
        let first = self.tokens.start / page;
        let end = self.tokens.end.div_ceil(page);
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

    /// The same selection with only some of its tokens. `tokens` counts from its first selected
    /// token.
    pub fn narrowed(&self, tokens: Range<u64>) -> Self {
        Self {
            tokens: self.tokens.start + tokens.start..self.tokens.start + tokens.end,
            ..self.clone()
        }
    }

    /// The same selection with only those of `layers` that it has. They count from its first layer.
    pub fn with_layers(&self, layers: Range<u32>) -> Self {
        let within = |layer: u32| self.layers.start.saturating_add(layer).min(self.layers.end);
        Self { layers: within(layers.start)..within(layers.end), ..self.clone() }
    }

    /// The same selection, where each of `ids` is its own id or else `SKIPPED`.
    pub fn with_skips(&self, ids: &'a [u32]) -> Self {
        debug_assert!(ids.iter().zip(self.ids).all(|(new, old)| new == old || *new == SKIPPED));
        Self { ids, has_skips: true, ..self.clone() }
    }

    /// Whether each block of this selection exchanges its tokens with one block of the other.
    pub fn pairs_with(&self, other: &Selection) -> bool {
        let page = u64::from(self.layout.tokens);
        self.layout.tokens == other.layout.tokens
            && self.tokens.start % page == other.tokens.start % page
    }

    pub fn save(&self) -> SavedSelection {
        let Self { name, ids, has_skips, layers, roles, tokens, heads, .. } = self.clone();
        SavedSelection { name, ids: ids.to_vec(), has_skips, layers, roles, tokens, heads }
    }
}

/// A selection that has its own copy of the ids.
pub struct SavedSelection {
    name: &'static str,
    ids: Vec<u32>,
    has_skips: bool,
    layers: Range<u32>,
    roles: Range<u32>,
    tokens: Range<u64>,
    heads: Range<u32>,
}

impl SavedSelection {
    /// `layout` is the one that it was selected from.
    pub fn of<'a>(&'a self, layout: &'a Layout) -> Selection<'a> {
        Selection {
            name: self.name,
            layout,
            ids: &self.ids,
            has_skips: self.has_skips,
            layers: self.layers.clone(),
            roles: self.roles.clone(),
            tokens: self.tokens.clone(),
            heads: self.heads.clone(),
        }
    }
}
