//! Which of a request's tokens a rank holds under context parallelism.
//!
//! A token's *position* counts through the whole request. Its *index* counts only the tokens that
//! one rank holds, which lie in that rank's blocks with no gaps.

use std::ops::Range;

/// The ranks take `interleave` tokens each in turn.
#[derive(Clone, Copy)]
pub struct TokenSplit {
    interleave: u64,
    /// The tokens of one turn of every rank.
    period: u64,
    /// The position of this rank's first token.
    first: u64,
}

/// Tokens that follow each other in the request, and that two ranks both hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The index of the first one in each rank.
    pub indices: [u32; 2],
    pub count: u32,
}

impl TokenSplit {
    /// `turn` is below `ranks`, and `interleave` is at least 1.
    pub fn new(ranks: u32, turn: u32, interleave: u32) -> Self {
        // A single rank holds any request as one run.
        let interleave = if ranks == 1 { 1 << 32 } else { u64::from(interleave) };
        Self {
            interleave,
            period: interleave * u64::from(ranks),
            first: interleave * u64::from(turn),
        }
    }

    /// How many of the tokens before `position` this rank holds.
    fn held_before(self, position: u32) -> u32 {
        let position = u64::from(position);
        let in_last_period = (position % self.period).saturating_sub(self.first);
        (position / self.period * self.interleave + in_last_period.min(self.interleave)) as u32
    }

    /// The indices of the tokens that this rank holds among these positions.
    pub fn indices(self, positions: &Range<u32>) -> Range<u32> {
        self.held_before(positions.start)..self.held_before(positions.end)
    }

    /// `index` is at most what `held_before` gives for some position, so this cannot overflow.
    pub fn position(self, index: u32) -> u64 {
        let index = u64::from(index);
        index / self.interleave * self.period + self.first + index % self.interleave
    }

    /// The first unbroken range of positions that this rank holds from `position` on.
    fn next_held(self, position: u32) -> Range<u64> {
        let index = self.held_before(position);
        let start = self.position(index);
        start..start + (self.interleave - u64::from(index) % self.interleave)
    }

    /// The tokens among `positions` that both ranks hold, in order. It takes at most a step a token.
    pub fn common_runs(splits: [Self; 2], positions: Range<u32>) -> impl Iterator<Item = Run> {
        let Range { start: mut next, end: last } = positions;
        std::iter::from_fn(move || {
            while next < last {
                let [a, b] = splits.map(|split| split.next_held(next));
                let start = a.start.max(b.start).min(last.into()) as u32;
                let end = a.end.min(b.end).min(last.into()) as u32;
                next = start.max(end);
                if start < end {
                    let indices = splits.map(|split| split.held_before(start));
                    return Some(Run { indices, count: end - start });
                }
            }
            None
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_numbers_do_not_overflow() {
        let most = u32::MAX;
        let whole = TokenSplit::new(1, 0, most);
        let last = TokenSplit::new(most, most - 1, 1);
        let beyond = TokenSplit::new(most, most - 1, most);
        let runs = |split| TokenSplit::common_runs([whole, split], 0..most).collect::<Vec<_>>();
        assert_eq!(runs(whole), [Run { indices: [0, 0], count: most }]);
        assert_eq!(runs(last), [Run { indices: [most - 1, 0], count: 1 }]);
        assert_eq!(runs(beyond), []);
    }
}
