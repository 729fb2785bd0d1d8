//! Packs strided copies into as few launches of `kernels/strided.cu` as can carry them.
//!
//! Shapes, plane addresses and ids travel in a launch's own argument, so there is nothing to upload or
//! to keep. Steps that have one of those in common share it. Longer id lists go in a pinned table,
//! which the kernel reads across the link.

use super::argument::{
    Argument, DeviceIds, SHAPE_WORDS, STEP_WORDS, Shape, StepSize, TABLE_WORDS, pair_word,
    step_word, with_signal,
};
use super::divisor::MAX_BYTES;
use super::kernels::{Kernels, PINNED_TABLE_WORDS};
use super::spread::{Spread, narrow_grid, wide_grid};
use crate::error::Result;
use crate::plan::{End, Limits, Source, Strided};
use crate::request::Holds;
use crate::stream::Signal;
use crate::sys::cuda::{Current, Stream};
use std::ops::Range;

/// Two words each, which leaves room for some ids.
const MAX_PLANES: usize = 192;
/// A series with a signal leaves the argument to its many steps, unless it has only this many ids.
const FEW_IDS: usize = 32;
/// A step looks this far back for something to share.
const REMEMBERED: usize = 24;
/// A CTA reads through the steps before its own, so a wide launch ends after this many CTAs.
const MOST_WIDE_CTAS: u64 = 1 << 16;

/// Where launches go.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub kernels: &'a Kernels,
    pub current: &'a Current<'a>,
    pub stream: Stream,
}

/// Whatever has not been launched when it is dropped is left out.
pub struct Series<'a> {
    target: Target<'a>,
    spread: Spread,
    /// With none to keep a table, long id lists take several launches.
    holds: Option<&'a mut Holds>,
    signal: Option<&'a Signal>,
    argument: Argument,
    width: u64,
    spans: u64,
    last_step: Option<usize>,
    /// What the argument has besides its steps, with what was used most recently last.
    shared: Vec<Range<usize>>,
    /// The latest pinned table: its address, and the lists in it.
    pinned: Option<(u64, Vec<Range<usize>>)>,
}

/// Some blocks of a copy.
struct Step<'a> {
    copy: &'a Strided,
    blocks: usize,
    pairs: Pairs<'a>,
}

#[derive(Clone, Copy)]
enum Pairs<'a> {
    Inline(&'a [u64]),
    Pinned(u64),
    /// Both ends have their ids on the GPU.
    None,
}

impl<'a> Series<'a> {
    pub fn new(target: Target<'a>, spread: Spread, holds: Option<&'a mut Holds>) -> Self {
        let argument = Argument {
            end: 0,
            counter_set: 0,
            paced: u8::from(matches!(spread, Spread::Narrow { host: End::Dst, .. })),
            signal_zero: 0,
            signal: 0,
            device_ids: DeviceIds::default(),
            table: [0; TABLE_WORDS],
        };
        Self {
            target,
            spread,
            holds,
            signal: None,
            argument,
            width: 16,
            spans: 0,
            last_step: None,
            shared: Vec::new(),
            pinned: None,
        }
    }

    /// Lets the kernel itself `raise` that signal. False if it cannot, for lack of counters.
    pub fn use_signal(&mut self, signal: &'a Signal) -> bool {
        let Some(holds) = &mut self.holds else { return false };
        let Some(counter_set) = self.target.kernels.lease_counter_set() else { return false };
        self.argument.counter_set = *counter_set;
        self.argument.signal = signal.address();
        self.argument.signal_zero = signal.value_of(0);
        holds.push(Box::new(counter_set));
        self.signal = Some(signal);
        true
    }

    /// # Safety
    /// The GPU can reach the copy's ranges, and no destination overlaps another range of the series.
    /// They, the kernels and the holds are kept until the stream has run what this queues.
    pub unsafe fn add(&mut self, copy: &Strided, source: Source) -> Result<()> {
        let limits = Limits { bytes: MAX_BYTES, blocks: PINNED_TABLE_WORDS, planes: MAX_PLANES };
        for tile in copy.tiles(limits) {
            let ids = tile.src.ids.iter().zip(&tile.dst.ids);
            let all: Vec<u64> = ids.map(|(src, dst)| pair_word(*src, *dst)).collect();
            let mut left = &all[..];
            while !left.is_empty() {
                let (pairs, blocks) = self.place(left, tile.planes());
                // SAFETY: these are some of the caller's blocks.
                unsafe { self.add_step(Step { copy: &tile, blocks, pairs }, source) }?;
                left = &left[blocks..];
            }
        }
        Ok(())
    }

    /// Adds `count` blocks of a copy whose own ids mean nothing. `pairs` has a word for each with the
    /// ids that are not on the GPU, or is empty if all are.
    ///
    /// # Safety
    /// As `add`, for any ids that the lists' limits allow. The lists have `count` ids, and they and the
    /// words for bad ids are kept too.
    pub unsafe fn add_with_device_ids(
        &mut self,
        copy: &Strided,
        count: usize,
        pairs: &[u64],
        ids: DeviceIds,
    ) -> Result<()> {
        for tile in copy.tiles(Limits { bytes: MAX_BYTES, blocks: 1, planes: MAX_PLANES }) {
            let mut step = (MAX_BYTES / tile.block_bytes()) as usize;
            if !pairs.is_empty() {
                step = step.min(PINNED_TABLE_WORDS);
            }
            let mut first = 0;
            while first < count {
                let mut blocks = step.min(count - first);
                let mut placed = Pairs::None;
                if !pairs.is_empty() {
                    (placed, blocks) = self.place(&pairs[first..first + blocks], tile.planes());
                }
                let mut lists = ids.lists;
                for list in lists.iter_mut().filter(|list| list.address != 0) {
                    list.address += first as u64 * u64::from(list.bytes);
                }
                let own = &self.argument.device_ids.lists;
                let step = Step { copy: &tile, blocks, pairs: placed };
                // SAFETY: the caller vouches for these blocks, and for what was added before.
                unsafe {
                    if own.iter().zip(&lists).any(|(own, new)| own.address != new.address) {
                        self.launch()?;
                    }
                    self.argument.device_ids = DeviceIds { lists, ..ids };
                    self.add_step(step, Source::Memory)?;
                }
                first += blocks;
            }
        }
        Ok(())
    }

    /// Raises the signal once all that has been added is written.
    ///
    /// # Safety
    /// `use_signal` has succeeded, and the signal is kept until the stream has run what this queues.
    pub unsafe fn raise(&mut self, count: u16) -> Result<()> {
        if let Some(step) = self.last_step {
            self.argument.table[step] = with_signal(self.argument.table[step], count);
            return Ok(());
        }
        let signal = self.signal.expect("the series has a signal");
        let Target { current, stream, .. } = self.target;
        // SAFETY: the caller keeps the signal's word.
        unsafe { current.write_word(stream, signal.address(), signal.value_of(count.into())) }
    }

    /// Queues what has been added.
    ///
    /// # Safety
    /// The contracts of the calls that added it still hold.
    pub unsafe fn launch(&mut self) -> Result<()> {
        if self.last_step.take().is_none() {
            return Ok(());
        }
        let Target { kernels, current, stream } = self.target;
        let kernel = kernels.strided(self.width, self.argument.end.into());
        let grid = match self.spread {
            Spread::Wide => wide_grid(self.spans),
            Spread::Narrow { ctas, .. } => narrow_grid(self.spans.min(ctas)),
        };
        // SAFETY: `Argument` starts with the kernel's argument, and reaches only what was added.
        let launched = unsafe { current.launch(stream, kernel, grid, &self.argument) };
        self.argument.end = 0;
        self.spans = 0;
        self.shared.clear();
        launched
    }

    /// Finds a place for as many of the pairs as it can, beside that many planes, and says how many.
    fn place<'p>(&mut self, pairs: &'p [u64], planes: usize) -> (Pairs<'p>, usize) {
        let room = TABLE_WORDS - STEP_WORDS - SHAPE_WORDS - 2 * planes;
        if pairs.len() > if self.signal.is_some() { FEW_IDS } else { room }
            && let Some(address) = self.pin(pairs)
        {
            return (Pairs::Pinned(address), pairs.len());
        }
        let count = pairs.len().min(room);
        (Pairs::Inline(&pairs[..count]), count)
    }

    /// The address of these pairs in a pinned table, if one is to be had.
    fn pin(&mut self, pairs: &[u64]) -> Option<u64> {
        let address_of = |table: u64, list: &Range<usize>| table + 8 * list.start as u64;
        let mut used = PINNED_TABLE_WORDS;
        if let Some((table, lists)) = &self.pinned {
            let is_same = |list: &&Range<usize>| {
                let start = address_of(*table, list) as *const u64;
                // SAFETY: this series wrote the list, the holds keep its table, and the GPU only reads it.
                pairs == unsafe { std::slice::from_raw_parts(start, list.len()) }
            };
            if let Some(list) = lists.iter().rev().take(REMEMBERED).find(is_same) {
                return Some(address_of(*table, list));
            }
            used = lists.last().map_or(0, |list| list.end);
        }
        if used + pairs.len() > PINNED_TABLE_WORDS {
            let holds = self.holds.as_mut()?;
            let table = self.target.kernels.lease_table()?;
            self.pinned = Some((table.address, Vec::new()));
            holds.push(Box::new(table));
            used = 0;
        }
        let (table, lists) = self.pinned.as_mut()?;
        let list = used..used + pairs.len();
        let address = address_of(*table, &list);
        // SAFETY: the lease makes the table ours alone, and no launch reads this part of it yet.
        unsafe { (address as *mut u64).copy_from_nonoverlapping(pairs.as_ptr(), pairs.len()) };
        lists.push(list);
        Some(address)
    }

    /// # Safety
    /// As `add`. The step fits an empty argument, and has at most `MAX_BYTES`.
    unsafe fn add_step(&mut self, step: Step, source: Source) -> Result<()> {
        let Step { copy, blocks, pairs } = step;
        let width = match source {
            Source::Memory => copy.access_width(&copy.src).min(copy.access_width(&copy.dst)),
            Source::Constant(_) | Source::Address => copy.access_width(&copy.dst),
        };
        let has_far_ids = matches!(pairs, Pairs::Pinned(_));
        let size = StepSize { blocks, width, spread: self.spread, has_far_ids };
        let shape = Shape::new(copy, source, size);
        let shape_words = shape.words();
        let planes = copy.src.planes.iter().zip(&copy.dst.planes);
        let addresses: Vec<[u64; 2]> = planes.map(|(from, to)| [*from, *to]).collect();
        let inline = if let Pairs::Inline(pairs) = pairs { pairs } else { &[] };

        let lists = [&shape_words[..], addresses.as_flattened(), inline];
        let mut places = lists.map(|words| self.find(words));
        let new = lists.iter().zip(&places).filter(|(_, place)| place.is_none());
        let words = STEP_WORDS + new.map(|(words, _)| words.len()).sum::<usize>();
        if width != self.width
            || usize::from(self.argument.end) + words > TABLE_WORDS
            || self.spans > MOST_WIDE_CTAS
        {
            // SAFETY: the caller's contract covers what was added before.
            unsafe { self.launch() }?;
            self.width = width;
            places = [None; 3];
        }

        let start = usize::from(self.argument.end);
        self.argument.end += STEP_WORDS as u16;
        let [shape_place, planes_place, pairs_place] =
            std::array::from_fn(|it| places[it].unwrap_or_else(|| self.append(lists[it])));
        self.argument.table[start] = step_word(self.argument.end.into(), shape_place, planes_place);
        self.argument.table[start + 1] = match pairs {
            Pairs::Inline(_) => pairs_place as u64,
            Pairs::Pinned(address) => address,
            Pairs::None => 0,
        };
        self.spans += u64::from(shape.spans);
        self.last_step = Some(start);
        Ok(())
    }

    /// Where the argument has these words already, if it does.
    fn find(&mut self, words: &[u64]) -> Option<usize> {
        let is_same = |place: &Range<usize>| self.argument.table[place.clone()] == *words;
        let age = self.shared.iter().rev().take(REMEMBERED).position(is_same)?;
        let place = self.shared.remove(self.shared.len() - 1 - age);
        self.shared.push(place.clone());
        Some(place.start)
    }

    fn append(&mut self, words: &[u64]) -> usize {
        let start = usize::from(self.argument.end);
        self.argument.table[start..start + words.len()].copy_from_slice(words);
        self.argument.end += words.len() as u16;
        self.shared.push(start..start + words.len());
        start
    }
}
