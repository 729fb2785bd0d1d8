//! Collects what becomes of each block while a request runs: its digest, and whether it arrived.

use super::outcome::{BlockReport, Outcome};
use super::pending_write::WriteWatch;
use super::state::Finalizer;
use crate::checksum::{Digest, PartialHash};
use crate::error::Error;
use crate::plan::End;
use std::ops::Range;
use std::sync::Arc;

pub type DigestReceiver = Box<dyn FnOnce(&[Digest]) + Send>;

/// Copies in the digests that the GPU has computed.
pub type DigestReader = Box<dyn FnOnce(&mut [Digest]) + Send>;

/// What the caller wants of an operation's digests. There is one for each block of `end`.
#[derive(Default)]
pub struct Verification {
    /// The end whose ids the digests and the bad blocks go by.
    pub end: End,
    pub expected: Option<Vec<Digest>>,
    /// Gets the digests just before the request ends.
    pub receiver: Option<DigestReceiver>,
    /// They are wanted in the request's outcome.
    pub keep: bool,
}

impl Verification {
    pub fn needs_digests(&self) -> bool {
        self.expected.is_some() || self.receiver.is_some() || self.keep
    }
}

#[derive(Default)]
pub struct BlockResults {
    verification: Verification,
    gpu_digests: Option<DigestReader>,
    lost: Vec<bool>,
    error: Option<Error>,
    report: BlockReport,
}

impl BlockResults {
    pub fn new(
        count: usize,
        verification: Verification,
        gpu_digests: Option<DigestReader>,
    ) -> Self {
        let mut report = BlockReport::default();
        if verification.needs_digests() {
            // A block with nothing selected keeps the digest of no bytes.
            report.digests = vec![PartialHash::default().digest(); count];
        }
        Self { verification, gpu_digests, lost: vec![false; count], error: None, report }
    }

    pub fn set_digest(&mut self, entry: usize, digest: Digest) {
        self.report.digests[entry] = digest;
    }

    /// The request reports the first error, but any other before a cancellation.
    pub fn lose(&mut self, entries: impl IntoIterator<Item = usize>, error: Error) {
        for entry in entries {
            self.lost[entry] = true;
        }
        if matches!(self.error, None | Some(Error::Cancelled)) {
            self.error = Some(error);
        }
    }

    pub fn lose_all(&mut self, error: Error) {
        self.lose(0..self.lost.len(), error);
    }

    /// Notes that these lost blocks may be written for as long as that write is pending.
    pub fn unsettle(&mut self, entries: Range<usize>, late_write: WriteWatch) {
        if late_write.is_pending() {
            self.report.unsettled.extend(entries.map(|entry| entry as u32));
            self.report.late_writes.push(late_write);
        }
    }

    /// For a request that the GPU ends.
    pub fn into_finalizer(mut self) -> Finalizer {
        Box::new(move |result| {
            if let Err(error) = result {
                self.lose_all(error);
            }
            self.into_outcome()
        })
    }

    /// Compares the digests, and gives them to the receiver.
    pub fn into_outcome(mut self) -> Outcome {
        // If the kernels may not have run, every block is lost.
        if let Some(read) = self.gpu_digests.take()
            && self.lost.contains(&false)
        {
            read(&mut self.report.digests);
        }
        self.report.bad = (0..self.lost.len() as u32).filter(|entry| self.is_bad(*entry)).collect();
        let error = self.error.take().or_else(|| self.mismatch());

        let mut report = self.report;
        for (digest, lost) in report.digests.iter_mut().zip(&self.lost) {
            if *lost {
                digest.fill(0);
            }
        }
        if let Some(receiver) = self.verification.receiver {
            receiver(&report.digests);
        }
        if !self.verification.keep {
            report.digests = Vec::new();
        }
        report.unsettled.sort_unstable();
        report.unsettled.dedup();
        Outcome { result: error.map_or(Ok(()), Err), blocks: Some(Arc::new(report)) }
    }

    fn is_bad(&self, entry: u32) -> bool {
        let entry = entry as usize;
        let expected = self.verification.expected.as_ref();
        self.lost[entry] || expected.is_some_and(|all| all[entry] != self.report.digests[entry])
    }

    /// For when no block is lost, so that each bad one has a wrong digest.
    fn mismatch(&self) -> Option<Error> {
        let first = *self.report.bad.first()? as usize;
        let found = blake3::Hash::from_bytes(self.report.digests[first]);
        let expected = blake3::Hash::from_bytes(self.verification.expected.as_ref()?[first]);
        Some(Error::DigestMismatch(format!(
            "{} of {} blocks do not match expected_digests; the block at {}.ids[{first}] has {found}, not {expected}",
            self.report.bad.len(),
            self.lost.len(),
            if self.verification.end == End::Src { "src" } else { "dst" },
        )))
    }
}
