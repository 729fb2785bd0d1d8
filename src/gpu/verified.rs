//! Queues a copy between the GPU and memory that it can reach, with the GPU's hashing of it.
//!
//! A long copy across the link leaves the SMs idle, so most of the hashing runs beside it on a second
//! stream: all of a source, or as much of a destination as has arrived.

use super::copier::Copier;
use super::executor::Gpu;
use super::hash::{ALL_ENTRIES, ALL_LAYERS, Hashing};
use super::job::GpuJob;
use crate::error::Result;
use crate::plan::{Blocks, Fork, Work};
use crate::request::Holds;
use crate::stream::Queue;
use std::ops::Range;

pub struct VerifiedCopy<'a> {
    pub gpu: &'a Gpu,
    pub job: GpuJob<'a>,
    /// The two ends that the job's plan was made of.
    pub ends: [&'a Blocks<'a>; 2],
    /// Of the end on the device.
    pub hashing: &'a Hashing,
    pub fork: Fork,
}

impl Gpu {
    /// Has the stream, which has been given all of their kernels, tell the host when it has run them.
    ///
    /// # Safety
    /// `holds` is kept until the stream has run what this queues.
    pub(super) unsafe fn signal_hashed<'a>(
        &self,
        queue: &Queue,
        all: impl IntoIterator<Item = &'a Hashing>,
        holds: &mut Holds,
    ) -> Result<()> {
        let Ok(signal) = self.scheduler.signal(1) else { return Ok(()) };
        holds.push(Box::new(signal.clone()));
        all.into_iter().for_each(|hashing| _ = hashing.hashed.set(signal.clone()));
        // SAFETY: `holds` keeps the signal.
        unsafe { signal.raise_on(queue, 1) }
    }
}

impl VerifiedCopy<'_> {
    /// # Safety
    /// As `Gpu::enqueue`. `holds` keeps the hashing too.
    pub unsafe fn enqueue(&self, queue: &Queue, holds: &mut Holds) -> Result<()> {
        // SAFETY: the caller vouches for the blocks, and `queue` is made to wait for the second stream.
        let hash = |queue: &Queue, entries: Range<usize>| unsafe {
            self.gpu.hasher.enqueue(queue, self.hashing, entries, ALL_LAYERS)
        };
        let all_tokens = self.ends[0].selection.token_count();
        let Fork { tokens, entry } = self.fork;
        let bytes = Some(self.job.moved_bytes());
        // SAFETY: the caller's contract is these calls'.
        let second = Copier::with(self.gpu, queue, bytes, |copier| unsafe {
            if tokens > 0 {
                self.add_tokens(copier, 0..tokens, holds)?;
            }
            let second = self.gpu.scheduler.queue_beside(queue, holds).ok();
            let second = second.filter(|second| tokens == 0 || copier.lead(second).is_ok());
            self.add_tokens(copier, tokens..all_tokens, holds)?;
            Ok(second)
        })?;
        let Some(second) = second else { return hash(queue, ALL_ENTRIES) };
        let hashed = hash(&second, 0..entry).and_then(|()| hash(queue, entry..usize::MAX));
        let hashed = hashed.and_then(|()| match entry {
            // SAFETY: the caller's contract covers `holds`.
            usize::MAX => unsafe { self.gpu.signal_hashed(&second, [self.hashing], holds) },
            _ => Ok(()),
        });
        // After a failure too: whoever waits for `queue` must have waited for the second stream.
        hashed.and(second.lead(queue))
    }

    /// # Safety
    /// As `enqueue`.
    unsafe fn add_tokens(
        &self,
        copier: &mut Copier,
        tokens: Range<u64>,
        holds: &mut Holds,
    ) -> Result<()> {
        if tokens == (0..self.ends[0].selection.token_count()) {
            // SAFETY: this is the caller's job.
            return unsafe { copier.add(&[self.job], Some(holds)) };
        }
        let ends = self.ends.map(|end| end.narrowed(tokens.clone()));
        let plan = Work::Copy.plan(ends.each_ref());
        let part = self.job.part(ends.each_ref(), &plan);
        // SAFETY: this is a part of the caller's job.
        unsafe { copier.add(&[part], Some(holds)) }
    }
}
