//! Collects what becomes of each block while a request runs: its digests, and whether it arrived.
//!
//! A batch numbers its blocks through its copies' id lists, taken end to end, and its digests likewise.

use super::outcome::{BlockReport, Outcome};
use super::pending_write::WriteWatch;
use super::verification::Verification;
use crate::checksum::{Digest, PartialHash};
use crate::error::{Error, Result};
use crate::layout::SKIPPED;
use crate::plan::{Blocks, DigestScope, End};
use std::ops::Range;
use std::sync::Arc;

/// Digests that the GPU computes.
pub struct GpuResults {
    /// They are there once this layer has arrived, or else only at the end.
    pub with_layer: Option<u32>,
    pub read: DigestReader,
}

/// Copies digests to their places among those of their copy.
type DigestReader = Box<dyn FnOnce(&mut [Digest]) + Send>;

/// Where one copy's blocks and digests stand among the batch's.
struct CopyResults {
    blocks: Range<usize>,
    first_digest: usize,
    digests_per_block: usize,
    /// The latest first.
    on_gpu: Vec<GpuResults>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Expected,
    Skipped,
    Lost,
}

pub struct BlockResults {
    verification: Verification,
    copies: Vec<CopyResults>,
    fates: Vec<Fate>,
    /// The digests of this many layers have been found right.
    checked_layers: u32,
    error: Option<Error>,
    report: BlockReport,
    has_ended: bool,
}

impl CopyResults {
    /// Those of the block with that number in the batch.
    fn digests_of(&self, block: usize) -> Range<usize> {
        let first = self.first_digest + (block - self.blocks.start) * self.digests_per_block;
        first..first + self.digests_per_block
    }
}

impl BlockResults {
    pub fn new(ends: &[[Blocks; 2]], verification: Verification) -> Self {
        let mut copies = Vec::new();
        let mut fates = Vec::new();
        let mut digests = 0;
        for listed in ends.iter().map(|ends| &ends[verification.end as usize].selection) {
            let blocks = fates.len()..fates.len() + listed.ids.len();
            let fate = |id: &u32| if *id == SKIPPED { Fate::Skipped } else { Fate::Expected };
            fates.extend(listed.ids.iter().map(fate));
            let digests_per_block = verification.digests_per_block(listed);
            let first_digest = digests;
            digests += blocks.len() * digests_per_block;
            copies.push(CopyResults {
                blocks,
                first_digest,
                digests_per_block,
                on_gpu: Vec::new(),
            });
        }
        let mut report = BlockReport::default();
        if digests > 0 {
            // A block with nothing selected keeps the digest of no bytes.
            report.digests = vec![PartialHash::default().digest(); digests];
        }
        Self {
            verification,
            copies,
            fates,
            checked_layers: 0,
            error: None,
            report,
            has_ended: false,
        }
    }

    /// `digest` counts among that block's.
    pub fn set_digest(&mut self, copy: usize, entry: usize, digest: usize, value: Digest) {
        let copy = &self.copies[copy];
        self.report.digests[copy.digests_of(copy.blocks.start + entry).start + digest] = value;
    }

    pub fn expect_from_gpu(&mut self, copy: usize, mut results: Vec<GpuResults>) {
        results.sort_by_key(|it| std::cmp::Reverse(it.with_layer.unwrap_or(u32::MAX)));
        self.copies[copy].on_gpu = results;
    }

    /// The request reports the first error, but any other before a cancellation.
    pub fn lose(&mut self, copy: usize, entries: impl IntoIterator<Item = usize>, error: Error) {
        let fates = &mut self.fates[self.copies[copy].blocks.clone()];
        for entry in entries {
            if fates[entry] == Fate::Expected {
                fates[entry] = Fate::Lost;
            }
        }
        if matches!(self.error, None | Some(Error::Cancelled)) {
            self.error = Some(error);
        }
    }

    pub fn lose_copy(&mut self, copy: usize, error: Error) {
        // Its kernels may not have run.
        self.copies[copy].on_gpu.clear();
        self.lose(copy, 0..self.copies[copy].blocks.len(), error);
    }

    pub fn lose_all(&mut self, error: &Error) {
        (0..self.copies.len()).for_each(|copy| self.lose_copy(copy, error.clone()));
    }

    /// Notes that these lost blocks may be written for as long as that write is pending.
    pub fn unsettle(&mut self, copy: usize, entries: Range<usize>, late_write: WriteWatch) {
        if late_write.is_pending() {
            let blocks = entries.map(|entry| self.copies[copy].blocks.start + entry);
            let moved = blocks.filter(|block| self.fates[*block] != Fate::Skipped);
            self.report.unsettled.extend(moved.map(|block| block as u32));
            self.report.late_writes.push(late_write);
        }
    }

    /// For when `layer` has arrived. Fails if a block is known to be bad, which takes in every digest of
    /// a layer up to that one.
    pub fn check_layer(&mut self, layer: u32) -> Result<()> {
        if !self.has_ended && self.error.is_none() && self.verification.scope == DigestScope::Layer
        {
            self.read_from_gpu(layer);
            let layers = self.checked_layers as usize..layer as usize + 1;
            if let Some(digest) = self.wrong_digests(layers).next() {
                return Err(Error::DigestMismatch(self.describe(digest)));
            }
            self.checked_layers = self.checked_layers.max(layer + 1);
        }
        self.error.clone().map_or(Ok(()), Err)
    }

    fn read_from_gpu(&mut self, layer: u32) {
        for copy in &mut self.copies {
            let is_there = |it: &mut GpuResults| it.with_layer.unwrap_or(u32::MAX) <= layer;
            while let Some(results) = copy.on_gpu.pop_if(is_there) {
                (results.read)(&mut self.report.digests[copy.first_digest..]);
            }
        }
    }

    /// Those that are not as expected, among some of the digests of each block that has arrived.
    fn wrong_digests(&self, within: Range<usize>) -> impl Iterator<Item = DigestRef> {
        let expected = self.verification.expected.as_deref();
        let copies = self.copies.iter().enumerate().filter(move |_| expected.is_some());
        let blocks =
            copies.flat_map(|(copy, it)| it.blocks.clone().map(move |block| (copy, block)));
        let arrived = blocks.filter(|(_, block)| self.fates[*block] == Fate::Expected);
        arrived.filter_map(move |(copy, block)| {
            let digests = self.copies[copy].digests_of(block).take(within.end).skip(within.start);
            let mut wrong = digests
                .filter(|it| expected.is_some_and(|all| all[*it] != self.report.digests[*it]));
            Some(DigestRef { copy, block, digest: wrong.next()? })
        })
    }

    fn describe(&self, DigestRef { copy, block, digest }: DigestRef) -> String {
        let Verification { end, scope, expected, in_batch, .. } = &self.verification;
        let results = &self.copies[copy];
        let layer = match scope {
            DigestScope::Block => String::new(),
            DigestScope::Layer => format!("layer {} of ", digest - results.digests_of(block).start),
        };
        let batch = if *in_batch { format!("copies[{copy}].") } else { String::new() };
        let end = if *end == End::Src { "src" } else { "dst" };
        let entry = block - results.blocks.start;
        let found = blake3::Hash::from_bytes(self.report.digests[digest]);
        let wanted = blake3::Hash::from_bytes(expected.as_ref().map_or([0; 32], |all| all[digest]));
        format!("{layer}the block at {batch}{end}.ids[{entry}] has {found}, not {wanted}")
    }

    /// Compares the digests, and gives them to the receiver. It is called once.
    pub fn end(&mut self) -> Outcome {
        self.has_ended = true;
        self.read_from_gpu(u32::MAX);
        let wrong: Vec<DigestRef> = self.wrong_digests(0..usize::MAX).collect();
        if let (None, Some(first)) = (&self.error, wrong.first()) {
            self.error = Some(Error::DigestMismatch(format!(
                "{} of {} blocks do not match expected_digests; {}",
                wrong.len(),
                self.fates.len(),
                self.describe(*first)
            )));
        }

        let mut report = std::mem::take(&mut self.report);
        report.bad = wrong.iter().map(|it| it.block as u32).collect();
        for copy in &self.copies {
            for block in copy.blocks.clone() {
                let digest = match self.fates[block] {
                    Fate::Expected => continue,
                    Fate::Skipped => PartialHash::default().digest(),
                    Fate::Lost => {
                        report.bad.push(block as u32);
                        Digest::default()
                    }
                };
                report.digests[copy.digests_of(block)].fill(digest);
            }
        }
        if let Some(receiver) = self.verification.receiver.take() {
            receiver(&report.digests);
        }
        if !self.verification.keep {
            report.digests = Vec::new();
        }
        self.verification.expected = None;
        report.bad.sort_unstable();
        report.unsettled.sort_unstable();
        report.unsettled.dedup();
        Outcome { result: self.error.clone().map_or(Ok(()), Err), blocks: Some(Arc::new(report)) }
    }
}

/// A digest and its block, by their numbers in the batch.
#[derive(Clone, Copy)]
struct DigestRef {
    copy: usize,
    block: usize,
    digest: usize,
}
