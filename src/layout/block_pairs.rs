//! Turns runs of tokens into the fewest pairs of selections.
//!
//! A selection is a list of blocks and one range of tokens, so it can leave out whole blocks, but
//! not tokens in the middle of one.

use super::token_split::Run;
use std::ops::Range;

/// The blocks in which one rank keeps a request, from the first token that it holds.
#[derive(Clone, Copy)]
pub struct BlockTable<'a> {
    pub ids: &'a [u32],
    pub page_size: u32,
}

/// One side of a pair.
pub struct PairSide {
    /// A part of `BlockPairs::ids`.
    pub ids: Range<usize>,
    pub tokens: Range<u32>,
}

#[derive(Default)]
pub struct BlockPairs {
    /// The id lists of all sources end to end, and those of all destinations.
    pub ids: [Vec<u32>; 2],
    pub pairs: Vec<[PairSide; 2]>,
}

impl BlockPairs {
    /// `runs` ascend, and lie within both tables.
    pub fn new(tables: [BlockTable; 2], runs: impl Iterator<Item = Run>) -> Self {
        let mut this = Self::default();
        for (run, starts_pair) in with_starts(tables, runs) {
            if starts_pair {
                this.pairs.push([0, 1].map(|side| {
                    let id = this.ids[side].len();
                    let token = run.indices[side] % tables[side].page_size;
                    PairSide { ids: id..id, tokens: token..token }
                }));
            }
            let pair = this.pairs.last_mut().expect("the first run starts a pair");
            for (side, BlockTable { ids, page_size }) in tables.into_iter().enumerate() {
                let PairSide { ids: listed, tokens } = &mut pair[side];
                tokens.end += run.count;
                let added = tokens.end.div_ceil(page_size) as usize - listed.len();
                let end = (run.indices[side] + run.count).div_ceil(page_size) as usize;
                this.ids[side].extend(&ids[end - added..end]);
                listed.end += added;
            }
        }
        this
    }

    /// How many pairs `new` would make.
    pub fn count(tables: [BlockTable; 2], runs: impl Iterator<Item = Run>) -> usize {
        with_starts(tables, runs).filter(|(_, starts_pair)| *starts_pair).count()
    }
}

/// Gives each run with whether it needs a new pair. It does not if, on each side, it follows the
/// run before it directly or after whole blocks.
fn with_starts(
    tables: [BlockTable; 2],
    runs: impl Iterator<Item = Run>,
) -> impl Iterator<Item = (Run, bool)> {
    let mut previous: Option<Run> = None;
    runs.map(move |run| {
        let follows = |before: Run, side: usize| {
            let end = before.indices[side] + before.count;
            let start = run.indices[side];
            let page_size = tables[side].page_size;
            start == end || (end.is_multiple_of(page_size) && start.is_multiple_of(page_size))
        };
        let joins = previous.replace(run).is_some_and(|it| follows(it, 0) && follows(it, 1));
        (run, !joins)
    })
}
