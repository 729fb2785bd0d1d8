//! What became of each block: its digest, and whether it can be trusted.

use super::Blocks;
use super::gpu::{Gpu, Hasher, Hashing};
use super::plan::{End, Message};
use super::verified::Fork;
use crate::checksum::{Digest, Partial};
use crate::error::{Error, Result};
use crate::layout::Selection;
use crate::memory::Storage;
use crate::peer::Notification;
use crate::transfer::request::{Harm, Holds, Request, Verdict};
use crate::transfer::timeline::Queue;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub type Receiver = Box<dyn FnOnce(&[Digest]) + Send>;

/// What the caller wants of an operation's digests. There is one for each block of `end`.
#[derive(Default)]
pub struct Verification {
    /// The end whose ids the digests and the bad blocks go by.
    pub end: End,
    pub expected: Option<Vec<Digest>>,
    /// Gets the digests just before the request ends. A block that did not arrive whole has zeros.
    pub receiver: Option<Receiver>,
    /// For the peer, once every block has arrived; and whether it gets the digests too.
    pub notification: Option<(Notification, bool)>,
}

impl Verification {
    pub fn is_wanted(&self) -> bool {
        self.expected.is_some()
            || self.receiver.is_some()
            || matches!(self.notification, Some((_, true)))
    }
}

/// Digests that the GPU computes.
#[derive(Clone)]
pub struct OnGpu {
    pub hashing: Arc<Hashing>,
    /// From the hashed list's entries to those of the verification's end.
    shift: isize,
}

/// The finding that the GPU can compute an operation's digests, and of what.
pub struct GpuDigests {
    messages: Vec<Message>,
    shift: isize,
    pub fork: Option<Fork>,
}

impl GpuDigests {
    /// Of `end`, if that is on the GPU. A destination there stands in for a source with the same blocks.
    pub fn choose(ends: [&Blocks; 2], end: End, fork: Option<Fork>) -> Option<Self> {
        let phase = |side: &Selection| {
            let page = u64::from(side.layout.tokens);
            ((page, side.tokens.start % page), (side.tokens.start / page) as isize)
        };
        let listed = ends[end as usize];
        let hashed = if listed.pool.storage == Storage::Device { listed } else { ends[1] };
        let (wanted, found) = (phase(&listed.selection), phase(&hashed.selection));
        if hashed.pool.storage != Storage::Device || wanted.0 != found.0 {
            return None;
        }
        let messages = Hasher::messages(hashed.placed(), fork.map_or(0, |fork| fork.entry))?;
        Some(Self { messages, shift: wanted.1 - found.1, fork })
    }

    pub fn prepare(self, gpu: &Gpu) -> Result<OnGpu> {
        Ok(OnGpu { hashing: Arc::new(gpu.hasher.prepare(self.messages)?), shift: self.shift })
    }
}

impl OnGpu {
    /// Closes a queue that has the hashing, with a request that the digests of `blocks` blocks decide.
    pub fn close(
        self,
        (queue, queued, mut holds): (Queue, Result<()>, Holds),
        blocks: usize,
        verification: Verification,
    ) -> Result<Arc<Request>> {
        holds.push(Box::new(self.hashing.clone()));
        queue.close_with(
            queued,
            holds,
            Some(Ledger::new(blocks, verification, Some(self)).into_verdict()),
        )
    }
}

pub struct Ledger {
    on_gpu: Option<OnGpu>,
    verification: Verification,
    /// Empty if none are wanted. A block with nothing selected keeps the digest of no bytes.
    pub digests: Vec<Digest>,
    lost: Vec<bool>,
    error: Option<Error>,
    harm: Harm,
}

impl Ledger {
    pub fn new(blocks: usize, verification: Verification, on_gpu: Option<OnGpu>) -> Self {
        let digests =
            vec![Partial::default().digest(); if verification.is_wanted() { blocks } else { 0 }];
        Self {
            on_gpu,
            verification,
            digests,
            lost: vec![false; blocks],
            error: None,
            harm: Harm::default(),
        }
    }

    /// The request reports the first error, but any other before a cancellation.
    pub fn lose(&mut self, entries: impl IntoIterator<Item = usize>, error: Error) {
        entries.into_iter().for_each(|entry| self.lost[entry] = true);
        if matches!(self.error, None | Some(Error::Cancelled)) {
            self.error = Some(error);
        }
    }

    /// These lost blocks may still be written for as long as `cause` lives.
    pub fn unsettle(&mut self, entries: Range<usize>, cause: Weak<()>) {
        if cause.strong_count() > 0 {
            self.harm.unsettled.extend(entries.map(|entry| entry as u32));
            self.harm.causes.push(cause);
        }
    }

    /// For a request that the GPU ends.
    fn into_verdict(mut self) -> Verdict {
        Box::new(move |result| {
            result.unwrap_or_else(|error| self.lose_all(error));
            self.close()
        })
    }

    pub fn take_notification(&mut self) -> Option<Notification> {
        let (notification, with_digests) = self.verification.notification.take()?;
        Some(Notification {
            digests: if with_digests { std::mem::take(&mut self.digests) } else { Vec::new() },
            ..notification
        })
    }

    pub fn lose_all(&mut self, error: Error) {
        self.lose(0..self.lost.len(), error);
    }

    /// Hands over the digests. Returns the result, and which blocks are bad.
    pub fn close(&mut self) -> (Result<()>, Harm) {
        // If the kernels may not have run, every block is lost.
        if let Some(OnGpu { hashing, shift }) =
            self.on_gpu.take().filter(|_| self.lost.contains(&false))
        {
            hashing.read(&mut self.digests, shift);
        }
        let expected = self.verification.expected.as_deref().unwrap_or_default();
        let mismatched = |entry: usize| {
            expected.get(entry).is_some_and(|expected| *expected != self.digests[entry])
        };
        let bad: Vec<u32> = (0..self.lost.len())
            .filter(|entry| self.lost[*entry] || mismatched(*entry))
            .map(|entry| entry as u32)
            .collect();
        let mismatch = || {
            let (first, hex) = (*bad.first()? as usize, |digest: Digest| {
                blake3::Hash::from_bytes(digest).to_hex()
            });
            Some(Error::DigestMismatch(format!(
                "{} of {} blocks do not match expected_digests; the block at {}.ids[{first}] has {}, not {}",
                bad.len(),
                self.lost.len(),
                if self.verification.end == End::Src { "src" } else { "dst" },
                hex(self.digests[first]),
                hex(expected[first])
            )))
        };
        let result = self.error.take().or_else(mismatch).map_or(Ok(()), Err);
        if let Some(receiver) = self.verification.receiver.take() {
            self.digests
                .iter_mut()
                .zip(&self.lost)
                .filter(|(_, lost)| **lost)
                .for_each(|(digest, _)| digest.fill(0));
            receiver(&self.digests);
        }
        self.harm.unsettled.sort_unstable();
        self.harm.unsettled.dedup();
        (result, Harm { bad, ..std::mem::take(&mut self.harm) })
    }
}
