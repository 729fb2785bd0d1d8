//! Reads and writes of any size and alignment, on the calling thread. Every error that a request
//! reports comes from here: the other engines pass on whatever they could not finish.

use super::batch::{Batch, IoFailure, Op};
use super::positional::{early_end, run_whole};
use super::spans::{self, Buffers};
use crate::error::{Error, Result};
use crate::sys::file::Direction;
use parking_lot::Mutex;
use rustix::io::Errno;
use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::Arc;

/// Ops of a batch, in groups that several threads may run at once.
pub struct Runner {
    batch: Batch,
    ops: Vec<Op>,
    groups: Vec<Range<usize>>,
    buffers: Arc<Buffers>,
    failure: Mutex<Option<IoFailure>>,
}

impl Runner {
    pub fn new(batch: Batch, mut ops: Vec<Op>, buffers: Arc<Buffers>) -> Self {
        let groups = spans::group(&batch, &mut ops);
        Self { batch, ops, groups, buffers, failure: Mutex::default() }
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// # Safety
    /// The ops' memory is valid, and for a read nothing else uses it.
    pub unsafe fn run(&self, groups: Range<usize>) {
        if groups.is_empty() {
            return;
        }
        let allowed_end = self.batch.allowed_end();
        for group in &self.groups[groups] {
            let ops = &self.ops[group.clone()];
            match allowed_end.clone() {
                Err(error) => self.fail(ops, error),
                Ok(_) if (self.batch.is_cancelled)() => self.fail(ops, Error::Cancelled),
                // SAFETY: the caller's contract is this call's.
                Ok(end) => unsafe { self.run_group(ops, end) },
            }
        }
    }

    /// No op may pass `end`. Safety is as for `run`.
    unsafe fn run_group(&self, ops: &[Op], end: u64) {
        if ops.len() > 1 && ops.iter().all(|op| op.end() <= end) {
            // SAFETY: the caller's contract is this call's.
            match unsafe { spans::run(&self.batch, ops, &self.buffers) } {
                Ok(()) => return,
                Err(reason) if reason.kind() == ErrorKind::ResourceBusy => {
                    return self.fail(ops, self.error_at(ops[0].offset, &reason));
                }
                // They are tried again one by one below, so that only the ops at fault fail.
                Err(_) => {}
            }
        }
        for mut rest in ops.iter().copied() {
            let mut op = rest.take_before(end);
            // SAFETY: the caller's contract covers this part of the op.
            if let Err(reason) = unsafe { self.run_alone(&mut op) } {
                self.fail(&[op], self.error_at(op.offset, &reason));
            }
            if rest.size > 0 {
                self.fail(&[rest], self.error_at(rest.offset, &early_end()));
            }
        }
    }

    /// On an error, `op` is what is left of it. Safety is as for `run`.
    unsafe fn run_alone(&self, op: &mut Op) -> io::Result<()> {
        let section = &self.batch.section;
        if section.direct.is_some()
            && let Some(direct) = &section.file.direct
        {
            // SAFETY: the caller's contract is this call's.
            match unsafe { self.run_direct(&direct.descriptor, op) } {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => return Err(error),
                // The file system refuses this op, or the op was cut short within a
                // sector. The page cache takes anything, and gives the true reason if there is one.
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {}
                Err(error) if Errno::from_io_error(&error) == Some(Errno::INVAL) => {}
                result => return result,
            }
        }
        // SAFETY: the caller's contract is this call's.
        unsafe { run_whole(&section.file.buffered, self.batch.direction, op) }
    }

    /// As `run_alone`.
    unsafe fn run_direct(&self, descriptor: &fs::File, op: &mut Op) -> io::Result<()> {
        if self.batch.is_plain(op) {
            // SAFETY: the caller's contract is this call's.
            match unsafe { run_whole(descriptor, self.batch.direction, op) } {
                // The kernel cannot pin some memory, such as a driver's mapping.
                Err(error) if Errno::from_io_error(&error) == Some(Errno::FAULT) => {}
                result => return result,
            }
        }
        while op.size > 0 {
            let part = spans::first_part(*op);
            // SAFETY: the caller's contract covers this part of the op.
            unsafe { spans::run(&self.batch, &[part], &self.buffers) }?;
            op.advance(part.size);
        }
        Ok(())
    }

    fn error_at(&self, offset: u64, reason: &io::Error) -> Error {
        let verb = if self.batch.direction == Direction::Read { "read" } else { "write" };
        let name = &self.batch.section.file.name;
        Error::Io(format!("could not {verb} {name} at byte {offset}: {reason}"))
    }

    fn fail(&self, ops: &[Op], error: Error) {
        IoFailure::note(&mut self.failure.lock(), ops.iter().map(Op::range), error);
    }

    /// For when every call of `run` has ended. `result` is an error if one panicked.
    pub fn conclude(&self, result: Result<()>) -> Option<IoFailure> {
        if let Err(error) = result {
            self.fail(&self.ops, error);
        }
        let failure = self.failure.lock().take();
        self.batch.conclude(failure)
    }
}
