//! Hashes one chunk on the CPU, in tasks that may run side by side.

use super::hash_relay::Hashes;
use super::job::Job;
use crate::checksum::{Feeder, PartialHash};
use crate::error::Error;
use crate::plan::{Contents, DigestPart};
use crate::primitives::Mutex;
use std::ops::Range;

/// Small blocks are hashed in tasks of about this size.
const TASK_BYTES: u64 = 256 << 10;

pub struct ChunkHash {
    /// The copy's index in its batch, and the chunk's entries in that copy.
    pub copy: usize,
    pub entries: Range<usize>,
    pub bytes: u64,
    pub contents: Contents,
    /// There is at least one.
    pub parts: Vec<DigestPart>,
    /// For each block, the hash that an earlier chunk began or a later one goes on with.
    pub unfinished: Option<Hashes>,
}

impl ChunkHash {
    pub fn needs_earlier(&self) -> bool {
        !self.parts[0].begins
    }

    pub fn leaves_unfinished(&self) -> bool {
        self.parts.last().is_some_and(|part| !part.ends)
    }

    /// Makes room for the hashes that it leaves, and returns them. `None` if it leaves none.
    pub fn prepare(&mut self) -> Option<Hashes> {
        if !self.leaves_unfinished() {
            return None;
        }
        let fresh = || self.entries.clone().map(|_| Mutex::default()).collect();
        Some(self.unfinished.get_or_insert_with(fresh).clone())
    }

    fn blocks_per_task(&self) -> usize {
        (TASK_BYTES * self.entries.len() as u64 / self.bytes.max(1)).max(1) as usize
    }

    pub fn tasks(&self) -> usize {
        self.entries.len().div_ceil(self.blocks_per_task())
    }

    /// # Safety
    /// The contents are valid host memory, which nothing writes meanwhile.
    pub unsafe fn run_task(&self, task: usize, job: &Job) {
        let blocks = self.blocks_per_task();
        let mut feeder = Feeder::default();
        for (block, entry) in self.entries.clone().enumerate().skip(task * blocks).take(blocks) {
            if job.request.is_cancelled() {
                job.results.lock().lose(self.copy, [entry], Error::Cancelled);
                continue;
            }
            let kept = || self.unfinished.as_ref().expect("it was prepared")[block].lock();
            for DigestPart { digest, planes, begins, ends } in &self.parts {
                let mut hash =
                    if *begins { PartialHash::default() } else { std::mem::take(&mut *kept()) };
                let planes = planes.clone();
                // SAFETY: the caller's contract is this call's.
                unsafe {
                    feeder
                        .feed(&mut hash, |add| self.contents.for_each_range_in(entry, planes, add))
                };
                if *ends {
                    let value = hash.digest();
                    job.results.lock().set_digest(self.copy, entry, *digest, value);
                } else {
                    *kept() = hash;
                }
            }
        }
    }
}
