//! File I/O: io_uring or NIXL for what they can take, and a pool of threads for everything else.
//!
//! None calls CUDA, so streams may wait for them.

mod blocking;
mod create;
mod file;
mod limits;
mod load;
mod locks;
mod posix;
mod ring;

pub use create::OpenMode;
pub use file::{Alignment, Direction, File};
pub use posix::Posix;

use self::limits::LARGEST_OP;
use super::background;
use super::priority::Priority;
use super::workers::Workers;
use crate::error::{Error, Result};
use load::Load;
use parking_lot::Mutex;
use ring::Ring;
use std::ops::Range;
use std::sync::Arc;

/// They spend their time waiting for the device, so this is a queue depth and not a core count.
const THREADS: usize = 16;
/// A thread takes at most this many ops at a turn.
const OPS_PER_TASK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Op {
    offset: u64,
    address: u64,
    size: u64,
}

impl Op {
    fn advance(&mut self, bytes: u64) {
        (self.offset, self.address, self.size) =
            (self.offset + bytes, self.address + bytes, self.size - bytes);
    }

    fn end(&self) -> u64 {
        self.offset + self.size
    }

    fn is_aligned(&self, alignment: Alignment) -> bool {
        (self.offset | self.size).is_multiple_of(alignment.sector)
            && self.address.is_multiple_of(alignment.memory)
    }
}

/// Independent reads, or writes, of one file.
pub struct Batch {
    file: Arc<File>,
    direct: bool,
    direction: Direction,
    priority: Priority,
    ops: Vec<Op>,
    /// No write may pass this. One that grew a truncated file would turn its lost blocks into zeros.
    end: u64,
}

impl Batch {
    pub fn new(file: Arc<File>, direct: bool, direction: Direction, priority: Priority) -> Self {
        let end = match direction {
            Direction::Write if file.check_uncut(None).is_err() => 0,
            Direction::Write => file.size().unwrap_or(0),
            Direction::Read => u64::MAX,
        };
        Self { file, direct, direction, priority, ops: Vec::new(), end }
    }

    pub fn push(&mut self, offset: u64, address: u64, size: u64) {
        let part = |done| Op {
            offset: offset + done,
            address: address + done,
            size: LARGEST_OP.min(size - done),
        };
        self.ops.extend((0..size).step_by(LARGEST_OP as usize).map(part));
    }
}

/// The bytes of the file that a batch did not move, and the reason for one of them.
pub struct Failure {
    pub ranges: Vec<Range<u64>>,
    pub error: Error,
}

pub struct Disk {
    /// The ring, or why there is none.
    ring: Result<Ring>,
    threads: Workers,
}

impl Disk {
    pub fn start() -> Result<Self> {
        Ok(Self {
            ring: background::aside(Ring::start),
            threads: Workers::start("kvlift-io", THREADS, blocking::block_size_signal)?,
        })
    }

    pub fn check_ring(&self) -> Result<()> {
        self.ring.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Runs every op, whatever becomes of the others, and then calls `done`.
    ///
    /// # Safety
    /// Until then the ops' memory is valid, and for a read nothing else uses it.
    pub unsafe fn spawn(
        self: &Arc<Self>,
        batch: Batch,
        through: Option<&Posix>,
        done: impl FnOnce(Option<Failure>) + Send + 'static,
    ) {
        let (alignment, disk) = (batch.file.alignment().filter(|_| batch.direct), self.clone());
        let suits = |op: &Op| op.end() <= batch.end && alignment.is_none_or(|to| op.is_aligned(to));
        let plain = !batch.ops.is_empty() && batch.ops.iter().all(suits);
        // SAFETY: the caller's contract is these calls', and the ring's own demands were checked.
        unsafe {
            let finish = move |unfinished| disk.spawn_on_threads(unfinished, done);
            match (through, &self.ring) {
                (Some(posix), _) if plain => posix.spawn(batch, finish),
                (None, Ok(ring)) if plain && alignment.is_some() => ring.spawn(batch, finish),
                _ => finish(batch),
            }
        }
    }

    /// # Safety
    /// As `spawn`.
    unsafe fn spawn_on_threads(
        &self,
        batch: Batch,
        done: impl FnOnce(Option<Failure>) + Send + 'static,
    ) {
        let (priority, per_task) =
            (batch.priority, (batch.ops.len() / THREADS).clamp(1, OPS_PER_TASK));
        let failure = Arc::<Mutex<Option<Failure>>>::default();
        let (tasks, noted) = (batch.ops.len().div_ceil(per_task), failure.clone());
        let (file, end) =
            (batch.file.clone(), (batch.direction == Direction::Write).then_some(batch.end));
        let work = move |task: usize| {
            for mut op in batch.ops.iter().copied().skip(task * per_task).take(per_task) {
                // SAFETY: the caller vouches for the memory, and each op is run once.
                let moved = unsafe { blocking::run(&batch, &mut op) };
                if let Err(reason) = moved {
                    let verb = if batch.direction == Direction::Read { "read" } else { "write" };
                    let error = Error::Io(format!(
                        "could not {verb} {} at byte {}: {reason}",
                        batch.file.name, op.offset
                    ));
                    noted
                        .lock()
                        .get_or_insert(Failure { ranges: Vec::new(), error })
                        .ranges
                        .push(op.offset..op.end());
                }
            }
        };
        self.threads.spawn(priority, tasks, work, move |result| {
            let everything =
                |error| Failure { ranges: std::iter::once(0..u64::MAX).collect(), error };
            let failure = failure.lock().take();
            done(result.and(file.check_uncut(end)).err().map(everything).or(failure));
        });
    }
}
