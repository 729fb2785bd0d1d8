//! Sorts single blocks into the copies of one batch, and submits it.

use crate::error::Result;
use crate::layout::{Ranges, Selection};
use crate::memory::Pool;
use crate::plan::Blocks;
use crate::request::Fate;
use crate::transfer::{Engine, Operation, Options, Submitted};
use std::sync::Arc;

/// What a copy selects of one pool, but for its ids.
#[derive(Clone)]
pub struct Side<'a> {
    pub name: &'static str,
    pub pool: &'a Arc<Pool>,
    pub ranges: Ranges,
}

impl<'a> Side<'a> {
    pub fn whole(pool: &'a Arc<Pool>) -> Self {
        Self { name: "the store", pool, ranges: Ranges::default() }
    }

    /// The same parts of other blocks.
    pub fn like(blocks: &Blocks<'a>) -> Self {
        let Selection { name, layers, roles, heads, .. } = blocks.selection.clone();
        let [layers, roles, heads] = [layers, roles, heads].map(Some);
        Self {
            name,
            pool: blocks.pool,
            ranges: Ranges { layers, roles, heads, ..Ranges::default() },
        }
    }

    pub fn select(&self, ids: &'a [u32]) -> Result<Blocks<'a>> {
        Ok(Blocks {
            pool: self.pool,
            selection: self.pool.layout().select(self.name, ids, &self.ranges)?,
        })
    }
}

/// Blocks of one `Group` make one copy. Each has a `Note` for when the transfer has ended.
pub struct Moves<Group, Note>(Vec<(Group, [u32; 2], Note)>);

impl<Group, Note> Default for Moves<Group, Note> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

#[derive(Default)]
pub struct Copies<'a>(Vec<([Side<'a>; 2], [Vec<u32>; 2])>);

impl<Group: Copy + Ord, Note> Moves<Group, Note> {
    /// Makes room for that many more.
    pub fn reserve(&mut self, blocks: usize) {
        self.0.reserve(blocks);
    }

    /// `ids` are those of the source and of the destination.
    pub fn add(&mut self, group: Group, ids: [u32; 2], note: Note) {
        self.0.push((group, ids, note));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The notes are in the order in which the batch numbers its blocks.
    pub fn into_copies<'a>(
        mut self,
        sides_of: impl Fn(Group) -> [Side<'a>; 2],
    ) -> (Copies<'a>, Vec<Note>) {
        self.0.sort_by_key(|it| it.0);
        let copy = |moves: &mut [(Group, [u32; 2], Note)]| {
            let sides = sides_of(moves[0].0);
            // Slots are evicted in any order, and a prefix's from last to first. Neighbours now take one read or write.
            if let Some(end) = sides.iter().rposition(|side| side.pool.file().is_some())
                && !sides.iter().any(|side| side.pool.is_of_objects())
            {
                moves.sort_unstable_by_key(|it| it.1[end]);
            }
            (sides, [0, 1].map(|end| moves.iter().map(|it| it.1[end]).collect()))
        };
        let copies = self.0.chunk_by_mut(|one, next| one.0 == next.0).map(copy).collect();
        (Copies(copies), self.0.into_iter().map(|it| it.2).collect())
    }
}

/// Gives each of a batch's notes its fate, and puts them back into the caller's order. Events and promotions follow that.
pub fn with_fates<Note, Position: Ord>(
    notes: Vec<Note>,
    fates: &[Fate],
    position: impl Fn(&Note) -> Position,
) -> Vec<(Note, &Fate)> {
    let mut ended: Vec<_> = notes.into_iter().zip(fates).collect();
    ended.sort_unstable_by_key(|it| position(&it.0));
    ended
}

impl<'a> Copies<'a> {
    pub fn append(&mut self, mut later: Self) {
        self.0.append(&mut later.0);
    }

    /// Adds a copy of no blocks, if the batch would otherwise have fewer layers than one of `sides` selects. So a
    /// request that moves little or nothing still takes its turn, and has all its layers to wait for.
    pub fn cover(&mut self, sides: impl IntoIterator<Item = Side<'a>>) {
        let layers = |side: &Side| {
            side.ranges.layers.as_ref().map_or(side.pool.layout().layers as usize, |it| it.len())
        };
        if let Some(side) = sides.into_iter().max_by_key(layers)
            && !self.0.iter().any(|(sides, _)| layers(&sides[0]) >= layers(&side))
        {
            self.0.push(([side.clone(), side], Default::default()));
        }
    }

    /// There is at least one copy. On an error nothing is running.
    ///
    /// # Safety
    /// Until the request ends, nothing that is not ordered with it touches the blocks of the caller's own
    /// pools. A store's slots are only bytes that are checked, so another process may do anything to them.
    pub unsafe fn submit(&self, engine: &Arc<Engine>, options: Options) -> Result<Submitted> {
        let mut ends = Vec::with_capacity(self.0.len());
        for ([src, dst], [from, to]) in &self.0 {
            ends.push([src.select(from)?, dst.select(to)?]);
        }
        // SAFETY: the caller's contract is this call's.
        unsafe { Operation::transfer(engine, &ends, options)?.submit() }
    }
}
