//! Collects what becomes of each block while a request runs: its digests, and whether it arrived.
//!
//! A batch numbers its blocks through its copies' id lists, taken end to end, and its digests likewise.

use super::outcome::{BlockReport, Outcome};
use super::review::{Cause, Fate, Findings, Verdict};
use super::verification::{CopyChecks, Verification};
use crate::checksum::{Digest, ShortDigest, digest_of_nothing, shortened};
use crate::error::{Error, Result};
use crate::layout::SKIPPED;
use crate::memory::LeaseUse;
use crate::plan::{Blocks, DigestScope, End};
use crate::sync::WriteWatch;
use std::ops::Range;
use std::sync::Arc;

/// What some launches on the GPU have found.
pub struct GpuResults {
    /// It is there once this layer has arrived, or else only at the end.
    pub with_layer: Option<u32>,
    pub read: GpuReader,
}

pub enum GpuReader {
    Digests(DigestReader),
    /// Gives the entries of their copy that failed a check.
    WrongEntries(Box<dyn FnOnce() -> Vec<usize> + Send>),
}

/// Calls its argument with an entry of their copy, a place among that entry's digests, and the digests
/// from there on.
type DigestReader = Box<dyn FnOnce(&mut dyn FnMut(usize, u32, &[Digest])) + Send>;

/// Where one copy's blocks and digests stand among the batch's.
struct CopyResults {
    blocks: Range<usize>,
    first_digest: usize,
    digests_per_block: usize,
    /// The latest first.
    on_gpu: Vec<GpuResults>,
    /// Gives the entries that the GPU could not pack, at the end.
    unfit: Option<Box<dyn FnOnce() -> Vec<usize> + Send>>,
}

pub struct BlockResults {
    verification: Verification,
    copies: Vec<CopyResults>,
    fates: Vec<Fate>,
    /// The digests of this many layers have been found right.
    checked_layers: u32,
    error: Option<Error>,
    /// The error is not all down to the blocks' own bytes.
    has_failed: bool,
    has_failed_check: bool,
    has_missed: bool,
    /// Those that are kept.
    digest_count: usize,
    /// Its digests are made when the first is known, which spares the caller's thread the time.
    report: BlockReport,
    has_ended: bool,
    /// The copies that have an end in a peer's mapped memory.
    leases: Vec<(usize, LeaseUse)>,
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
            let fate = |id: &u32| if *id == SKIPPED { Fate::Skipped } else { Fate::Arrived };
            fates.extend(listed.ids.iter().map(fate));
            let digests_per_block = verification.digests_per_block(listed);
            let first_digest = digests;
            digests += blocks.len() * digests_per_block;
            copies.push(CopyResults {
                blocks,
                first_digest,
                digests_per_block,
                on_gpu: Vec::new(),
                unfit: None,
            });
        }
        let lease_of = |ends: &[Blocks; 2]| {
            [End::Src, End::Dst].into_iter().find_map(|end| {
                Some(LeaseUse::begin(ends[end as usize].pool.lease()?, end == End::Dst))
            })
        };
        Self {
            leases: ends
                .iter()
                .enumerate()
                .filter_map(|(copy, it)| Some((copy, lease_of(it)?)))
                .collect(),
            digest_count: if verification.needs_array() { digests } else { 0 },
            verification,
            copies,
            fates,
            checked_layers: 0,
            error: None,
            has_failed: false,
            has_failed_check: false,
            has_missed: false,
            report: BlockReport::default(),
            has_ended: false,
        }
    }

    fn make_digests(&mut self) {
        if self.report.digests.len() < self.digest_count {
            // A block with nothing selected keeps the digest of no bytes.
            self.report.digests = vec![digest_of_nothing(); self.digest_count];
        }
    }

    /// `digest` counts among that block's. False if it fails its check.
    pub fn set_digest(&mut self, copy: usize, entry: usize, digest: usize, value: Digest) -> bool {
        self.take_digests(copy, entry, digest as u32, &[value]);
        let block = self.copies[copy].blocks.start + entry;
        let Some(checks) = &self.verification.checks else { return true };
        let mut expected = [ShortDigest::default()];
        checks.expected(block, digest as u32, &mut expected);
        // A layer with no bytes has no check, since the GPU hashes none.
        let is_right = expected == [shortened(&value)] || value == digest_of_nothing();
        if !is_right {
            self.fail_check(block);
        }
        is_right
    }

    fn take_digests(&mut self, copy: usize, entry: usize, first: u32, digests: &[Digest]) {
        self.make_digests();
        let copy = &self.copies[copy];
        let block = copy.blocks.start + entry;
        if let Some(kept) = self.report.digests.get_mut(copy.digests_of(block)) {
            kept[first as usize..][..digests.len()].copy_from_slice(digests);
        }
        if let Some(recorder) = &self.verification.recorder {
            recorder.record(block, first, digests);
        }
    }

    fn fail_check(&mut self, block: usize) {
        if matches!(self.fates[block], Fate::Arrived | Fate::Unfit) {
            self.fates[block] = Fate::Mismatched;
            self.has_failed_check = true;
        }
    }

    /// Present if layers that fail them are to be zeroed.
    pub fn zeroing_checks(&self, copy: usize) -> Option<CopyChecks> {
        let checks =
            self.verification.checks.as_ref().filter(|_| self.verification.zeroes_wrong)?;
        Some(CopyChecks {
            checks: Arc::downgrade(checks),
            first_block: self.copies[copy].blocks.start,
        })
    }

    pub fn has_recorder(&self) -> bool {
        self.verification.recorder.is_some()
    }

    pub fn expect_from_gpu(&mut self, copy: usize, mut results: Vec<GpuResults>) {
        results.sort_by_key(|it| std::cmp::Reverse(it.with_layer.unwrap_or(u32::MAX)));
        self.copies[copy].on_gpu = results;
    }

    pub fn expect_unfit(
        &mut self,
        copy: usize,
        read: impl FnOnce() -> Vec<usize> + Send + 'static,
    ) {
        self.copies[copy].unfit = Some(Box::new(read));
    }

    pub fn note_unfit(&mut self, copy: usize, entries: Vec<usize>) {
        self.set_fates(copy, entries, Fate::Unfit);
    }

    /// The request reports the first error, but any other before a cancellation.
    pub fn lose(&mut self, copy: usize, entries: impl IntoIterator<Item = usize>, error: Error) {
        self.has_failed = true;
        self.mark(copy, entries, Fate::Lost, error);
    }

    /// For blocks whose objects do not exist. Any other error is reported before that.
    pub fn miss(&mut self, copy: usize, entries: Vec<usize>) {
        self.has_missed = true;
        self.set_fates(copy, entries, Fate::IoFailed);
    }

    /// As `lose`, for blocks whose own ranges of a file could not be read or written.
    pub fn lose_to_io(&mut self, copy: usize, entries: Vec<usize>, error: Error) {
        self.mark(copy, entries, Fate::IoFailed, error);
    }

    fn mark(
        &mut self,
        copy: usize,
        entries: impl IntoIterator<Item = usize>,
        fate: Fate,
        error: Error,
    ) {
        self.set_fates(copy, entries, fate);
        if matches!(self.error, None | Some(Error::Cancelled)) {
            self.error = Some(error);
        }
    }

    fn set_fates(&mut self, copy: usize, entries: impl IntoIterator<Item = usize>, fate: Fate) {
        let fates = &mut self.fates[self.copies[copy].blocks.clone()];
        for entry in entries {
            if fates[entry] == Fate::Arrived {
                fates[entry] = fate;
            }
        }
    }

    pub fn lose_copy(&mut self, copy: usize, error: Error) {
        // Its kernels may not have run.
        self.copies[copy].on_gpu.clear();
        self.copies[copy].unfit = None;
        self.lose(copy, 0..self.copies[copy].blocks.len(), error);
    }

    /// A copy succeeds only if the owner of its mapped memory has outlived it, and no failed push can overwrite it.
    fn check_leases(&mut self) {
        let mut leases = std::mem::take(&mut self.leases);
        leases.sort_by_key(|it| Arc::as_ptr(&it.1.lease));
        for of_one in leases.chunk_by(|one, next| Arc::ptr_eq(&one.1.lease, &next.1.lease)) {
            let owner_lives = of_one[0].1.lease.check();
            for (copy, used) in of_one {
                if let Err(error) = owner_lives.clone().and_then(|()| used.check_late_pushes()) {
                    self.lose_copy(*copy, error);
                }
            }
        }
        self.leases = leases;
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
        self.check_leases();
        if !self.has_ended && self.error.is_none() && self.verification.scope == DigestScope::Layer
        {
            self.read_from_gpu(layer);
            let layers = self.checked_layers as usize..layer as usize + 1;
            if let Some(digest) = self.wrong_digests(layers).next() {
                return Err(Error::DigestMismatch(self.describe(digest)));
            }
            self.checked_layers = self.checked_layers.max(layer + 1);
        }
        match &self.verification.review {
            Some(review) => review.so_far(self.cause()),
            None => self.cause().map_or(Ok(()), |cause| Err(cause.into_error())),
        }
    }

    fn cause(&self) -> Option<Cause> {
        let mismatch = || {
            self.has_failed_check.then(|| Error::DigestMismatch("a layer failed its check".into()))
        };
        let miss = || self.has_missed.then(|| Error::NotFound("a key is not in the store".into()));
        self.error.clone().or_else(mismatch).or_else(miss).map(if self.has_failed {
            Cause::Failure
        } else {
            Cause::Damage
        })
    }

    fn read_from_gpu(&mut self, layer: u32) {
        self.make_digests();
        self.read_early(0..self.copies.len(), layer);
    }

    /// Takes what the GPU has found of those copies, which it has hashed up to that layer.
    pub fn read_early(&mut self, copies: impl IntoIterator<Item = usize>, layer: u32) {
        for copy in copies {
            let first_block = self.copies[copy].blocks.start;
            let is_there = |it: &mut GpuResults| it.with_layer.unwrap_or(u32::MAX) <= layer;
            while let Some(results) = self.copies[copy].on_gpu.pop_if(is_there) {
                match results.read {
                    GpuReader::Digests(read) => read(&mut |entry, first, digests| {
                        self.take_digests(copy, entry, first, digests)
                    }),
                    GpuReader::WrongEntries(read) => {
                        read().into_iter().for_each(|it| self.fail_check(first_block + it))
                    }
                }
            }
        }
    }

    /// Those that are not as expected, among some of the digests of each block that has arrived.
    fn wrong_digests(&self, within: Range<usize>) -> impl Iterator<Item = DigestRef> {
        let expected = self.verification.expected.as_deref();
        let copies = self.copies.iter().enumerate().filter(move |_| expected.is_some());
        let blocks =
            copies.flat_map(|(copy, it)| it.blocks.clone().map(move |block| (copy, block)));
        let arrived = blocks.filter(|(_, block)| self.fates[*block] == Fate::Arrived);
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
        self.check_leases();
        // The caller may keep these results for long, and an owner may be waiting for a lease to end.
        self.leases.clear();
        self.has_ended = true;
        self.read_from_gpu(u32::MAX);
        for copy in 0..self.copies.len() {
            let unfit = self.copies[copy].unfit.take().map(|read| read());
            self.note_unfit(copy, unfit.unwrap_or_default());
        }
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
        wrong.iter().for_each(|it| self.fates[it.block] = Fate::Mismatched);
        for copy in &self.copies {
            for block in copy.blocks.clone() {
                let digest = match self.fates[block] {
                    Fate::Arrived | Fate::Unfit => continue,
                    Fate::Mismatched => {
                        report.bad.push(block as u32);
                        continue;
                    }
                    Fate::Skipped => digest_of_nothing(),
                    Fate::Lost | Fate::IoFailed => {
                        report.bad.push(block as u32);
                        Digest::default()
                    }
                };
                report.digests.get_mut(copy.digests_of(block)).unwrap_or_default().fill(digest);
            }
        }
        if let Some(receiver) = self.verification.receiver.take() {
            receiver(&report.digests);
        }
        let cause = self.cause();
        self.error = cause.clone().map(Cause::into_error);
        (self.has_failed_check, self.has_missed) = (false, false);
        (self.verification.checks, self.verification.recorder) = (None, None);
        if let Some(review) = self.verification.review.take() {
            let findings = Findings { cause, fates: &self.fates };
            let Verdict { result, bad } = review.conclude(findings);
            (self.error, report.bad) = (result.err(), bad);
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
