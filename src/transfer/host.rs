//! Runs a plan whose ends are both host memory.

use super::plan::{End, Limits, Plan, Source, Strided, Tiling};
use super::request::Request;
use crate::error::{Error, Result};
use crate::primitives::atomic::{AtomicBool, Ordering};
use crate::sys::mapping::SMALL_PAGE;
use crate::sys::memcpy::Streaming;
use crate::sys::priority::Priority;
use crate::sys::workers::Workers;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

/// A job up to this size is done before a worker would have woken.
const INLINE_JOB: u64 = 256 << 10;
/// One turn of a worker.
const TILE: u64 = 512 << 10;
/// A job this large would flush the caches, so its stores bypass them.
const STREAMING_JOB: u64 = 8 << 20;
/// A shorter run has too few whole cache lines to stream.
const STREAMING_RUN: u64 = 256;

/// # Safety
/// The range is valid host memory, which no other thread of the host uses meanwhile.
pub unsafe fn zero(range: Range<u64>) {
    // SAFETY: the caller's contract is this call's.
    unsafe { ptr::write_bytes(range.start as *mut u8, 0, (range.end - range.start) as usize) };
}

/// A plan cut into tasks.
pub struct HostJob {
    plan: Plan,
    /// For each copy, its tiling and the number of tiles before it.
    tilings: Vec<(Tiling, usize)>,
    tasks: usize,
    bytes: u64,
}

impl HostJob {
    /// # Safety
    /// Until the job has ended, its ranges are valid host memory that nothing else writes, and
    /// nothing else reads its destinations, which overlap no other range of the plan.
    pub unsafe fn new(mut plan: Plan) -> Self {
        let bytes = plan.bytes();
        let mut tasks = 0;
        let tile = |copy: &mut Strided| {
            let mut limits = Limits::bytes(TILE);
            // A read that misses the TLB stalls the copy and a streaming store does not, so short
            // runs are read in the order of their addresses.
            if bytes >= STREAMING_JOB && copy.run <= SMALL_PAGE {
                copy.sort_blocks(End::Src);
                if copy.src.block_stride < SMALL_PAGE && copy.blocks() as u64 * copy.run >= TILE / 8
                {
                    limits.planes = 1;
                }
            }
            let tiling = Tiling::new(copy, limits);
            tasks += tiling.count();
            (tiling, tasks - tiling.count())
        };
        let tilings = plan.copies.iter_mut().map(tile).collect();
        Self { bytes, plan, tilings, tasks }
    }

    /// Finishes `request` when the job ends, which for a small job is before this returns.
    pub fn start(self, workers: &Workers, priority: Priority, request: Arc<Request>) {
        if request.is_cancelled() {
            request.finish(Err(Error::Cancelled));
        } else if self.bytes <= INLINE_JOB {
            self.plan.copies.iter().for_each(|copy| self.write(copy));
            request.finish(Ok(()));
        } else {
            self.spawn(workers, priority, Some(request.clone()), move |result| {
                request.finish(result)
            });
        }
    }

    /// Runs the job on the workers. Tasks that start after `request` is cancelled do nothing.
    pub fn spawn(
        self,
        workers: &Workers,
        priority: Priority,
        request: Option<Arc<Request>>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        let (tasks, skipped) = (self.tasks, Arc::new(AtomicBool::new(false)));
        let noted = skipped.clone();
        let work = move |task| match request.as_ref().is_some_and(|request| request.is_cancelled())
        {
            true => noted.store(true, Ordering::Relaxed),
            false => self.run_task(task),
        };
        workers.spawn(priority, tasks, work, move |result| {
            done(if skipped.load(Ordering::Relaxed) {
                result.and(Err(Error::Cancelled))
            } else {
                result
            });
        });
    }

    fn run_task(&self, task: usize) {
        let copy = self.tilings.partition_point(|(_, before)| *before <= task) - 1;
        let (tiling, before) = self.tilings[copy];
        self.write(&tiling.tile(&self.plan.copies[copy], task - before));
    }

    /// Each tile of the plan is written once, by one thread.
    fn write(&self, tile: &Strided) {
        match self.plan.source {
            Source::Memory if self.bytes >= STREAMING_JOB && tile.run >= STREAMING_RUN => {
                let mut streaming = Streaming::default();
                // SAFETY: `new`'s caller vouched for the ranges, and none is written twice.
                tile.for_each_run(|from, to, size| unsafe {
                    streaming.copy(from as *const u8, to as *mut u8, size as usize);
                });
            }
            // SAFETY: `new`'s caller vouched for both ranges.
            Source::Memory => tile.for_each_run(|from, to, size| unsafe {
                ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, size as usize);
            }),
            // SAFETY: `new`'s caller vouched for the destination.
            Source::Constant(value) => tile.for_each_run(|_, to, size| unsafe {
                ptr::write_bytes(to as *mut u8, value, size as usize);
            }),
            Source::Address => tile.for_each_run(|from, to, size| {
                for i in 0..size as usize {
                    // SAFETY: `new`'s caller vouched for the destination.
                    unsafe { (to as *mut u8).add(i).write((from as u8).wrapping_add(i as u8)) };
                }
            }),
        }
    }
}
