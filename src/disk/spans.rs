//! Direct I/O for ops that are short or not aligned. Neighbours make a *span* of sectors, which passes
//! through a buffer in one read, or in one locked read-modify-write.

use super::batch::{Batch, Op};
use super::positional::run_whole;
use crate::sys::file::{Alignment, DirectFile, Direction, Lock};
use crate::sys::mapping::Mapping;
use parking_lot::Mutex;
use std::io;
use std::ops::Range;
use std::slice;

/// No span crosses a multiple of this in the file. It is one huge page.
const SPAN_BYTES: u64 = 2 << 20;
/// A span up to this size has a buffer from the heap.
const HEAP_BYTES: u64 = 64 << 10;

/// Buffers of `SPAN_BYTES`, at most one for each thread. They keep what earlier spans left in them,
/// so a span passes on only the bytes that it has read or copied there itself.
#[derive(Default)]
pub struct Buffers(Mutex<Vec<Mapping>>);

impl Buffers {
    /// Gives `work` the address of `size` bytes.
    fn lend(
        &self,
        size: u64,
        alignment: u64,
        work: impl FnOnce(u64) -> io::Result<()>,
    ) -> io::Result<()> {
        if size <= HEAP_BYTES {
            let mut storage = vec![0u8; (size + alignment) as usize];
            return work((storage.as_mut_ptr() as u64).next_multiple_of(alignment));
        }
        let free = self.0.lock().pop();
        let buffer = match free {
            Some(buffer) => buffer,
            None => Mapping::new(SPAN_BYTES, SPAN_BYTES, None).map_err(io::Error::other)?,
        };
        let result = work(buffer.address());
        self.0.lock().push(buffer);
        result
    }
}

/// Sorts the ops, cuts those that are not plain at the bounds of spans, and groups them. A group is
/// one plain op, or a span.
pub fn group(batch: &Batch, ops: &mut Vec<Op>) -> Vec<Range<usize>> {
    let Some(alignment) = batch.section.direct else {
        return (0..ops.len()).map(|index| index..index + 1).collect();
    };
    // No op is longer than a span, so one cut is enough.
    for index in 0..ops.len() {
        let mut op = ops[index];
        let front = first_part(op);
        if front != op && !batch.is_plain(&op) {
            op.advance(front.size);
            ops[index] = front;
            ops.push(op);
        }
    }
    ops.sort_unstable_by_key(|op| op.offset);
    let mut groups = Vec::new();
    let mut start = 0;
    for group in ops.chunk_by(|one, next| share_a_span(batch, alignment, one, next)) {
        groups.push(start..start + group.len());
        start += group.len();
    }
    groups
}

/// As much of the op as one span can hold.
pub fn first_part(mut op: Op) -> Op {
    op.take_before((op.offset + 1).next_multiple_of(SPAN_BYTES))
}

fn share_a_span(batch: &Batch, Alignment { sector, .. }: Alignment, one: &Op, next: &Op) -> bool {
    let gaps = &batch.section.gaps;
    let memory_of = |op: &Op| gaps.starts.partition_point(|start| *start <= op.offset);
    let sectors_touch = next.offset / sector <= one.end().div_ceil(sector);
    let may_cross_gap = || {
        next.offset - one.end() < gaps.limit
            && (batch.direction == Direction::Read
                || gaps.are_own && memory_of(one) == memory_of(next))
    };
    one.offset / SPAN_BYTES == next.offset / SPAN_BYTES
        && !batch.is_plain(one)
        && !batch.is_plain(next)
        && (sectors_touch || may_cross_gap())
}

/// Moves the ops of one span. A lock that cannot be had gives `ResourceBusy`.
///
/// # Safety
/// The ops' memory is valid, and for a read nothing else uses it.
pub unsafe fn run(batch: &Batch, ops: &[Op], buffers: &Buffers) -> io::Result<()> {
    let file = batch.section.file.direct.as_ref().expect("only direct I/O has spans");
    let Alignment { sector, memory } = file.alignment;
    let start = ops[0].offset / sector * sector;
    let end = ops.iter().map(Op::end).fold(start, u64::max).next_multiple_of(sector);
    assert!(end - start <= SPAN_BYTES, "a span fits its buffer");
    buffers.lend(end - start, memory, |buffer| {
        let span = Span { file, ops, sectors: start..end, buffer };
        match batch.direction {
            Direction::Read => span.read(),
            Direction::Write => span.write(),
        }
    })
}

/// Only `run` makes one, so the ops lie in `sectors`, their memory is valid, and `buffer` is the
/// address of as many bytes as `sectors` has.
struct Span<'a> {
    file: &'a DirectFile,
    ops: &'a [Op],
    sectors: Range<u64>,
    buffer: u64,
}

impl Span<'_> {
    fn read(&self) -> io::Result<()> {
        self.transfer(Direction::Read, self.sectors.clone())?;
        for op in self.ops {
            // SAFETY: the op lies in the span, and `run`'s caller vouches for its own memory.
            unsafe {
                self.in_buffer(op.offset).copy_to_nonoverlapping(op.address as _, op.size as usize)
            };
        }
        Ok(())
    }

    fn write(&self) -> io::Result<()> {
        if let Some(lock) = self.lock()? {
            return self.read_modify_write(lock);
        }
        // Someone has locked the whole file. That keeps everyone from crossing gaps, and whole
        // sectors need no lock.
        if !self.ops.iter().all(|op| op.is_whole_sectors(self.file.alignment)) {
            return Err(whole_file_locked("part of a sector cannot be written"));
        }
        self.copy_ops_in();
        for op in self.ops {
            self.transfer(Direction::Write, op.range())?;
        }
        // If that lock has gone, another writer may have put old bytes back, so this writes again.
        if let Some(lock) = self.lock()? {
            return self.read_modify_write(lock);
        }
        // It may also have gone and come back.
        self.transfer(Direction::Read, self.sectors.clone())?;
        if !self.ops.iter().all(|op| self.buffer_matches(op)) {
            return Err(whole_file_locked("another writer undid it"));
        }
        Ok(())
    }

    fn lock(&self) -> io::Result<Option<Lock<'_>>> {
        Lock::sectors(&self.file.descriptor, &self.file.held_ranges, self.sectors.clone())
    }

    fn read_modify_write(&self, _lock: Lock) -> io::Result<()> {
        for range in to_preserve(self.ops, self.sectors.clone(), self.file.alignment.sector) {
            self.transfer(Direction::Read, range)?;
        }
        self.copy_ops_in();
        self.transfer(Direction::Write, self.sectors.clone())
    }

    /// Moves a part of the span between the file and the buffer.
    fn transfer(&self, direction: Direction, part: Range<u64>) -> io::Result<()> {
        let address = self.in_buffer(part.start) as u64;
        let mut op = Op { offset: part.start, address, size: part.end - part.start };
        // SAFETY: the buffer holds every part of the span.
        unsafe { run_whole(&self.file.descriptor, direction, &mut op) }
    }

    fn copy_ops_in(&self) {
        for op in self.ops {
            // SAFETY: the op lies in the span, and `run`'s caller vouches for its own memory.
            unsafe {
                self.in_buffer(op.offset)
                    .copy_from_nonoverlapping(op.address as _, op.size as usize)
            };
        }
    }

    fn buffer_matches(&self, op: &Op) -> bool {
        let size = op.size as usize;
        // SAFETY: the op lies in the span, and `run`'s caller vouches for its own memory.
        unsafe {
            slice::from_raw_parts(self.in_buffer(op.offset), size)
                == slice::from_raw_parts(op.address as *const u8, size)
        }
    }

    /// Where the buffer has the byte at this offset in the file.
    fn in_buffer(&self, offset: u64) -> *mut u8 {
        (self.buffer + (offset - self.sectors.start)) as *mut u8
    }
}

fn whole_file_locked(consequence: &str) -> io::Error {
    let reason = format!("{consequence}: the file has an fcntl lock to its end; use flock instead");
    io::Error::new(io::ErrorKind::ResourceBusy, reason)
}

/// Ranges of whole sectors that have every byte of the span that the ops do not write.
fn to_preserve(ops: &[Op], span: Range<u64>, sector: u64) -> Vec<Range<u64>> {
    let has_gaps = ops.windows(2).any(|pair| pair[0].end() != pair[1].offset);
    let head = (ops[0].offset > span.start).then_some(span.start..span.start + sector);
    let tail = (ops[ops.len() - 1].end() < span.end).then_some(span.end - sector..span.end);
    let is_one_read = head.is_some() && tail.is_some() && span.end - span.start <= HEAP_BYTES;
    if has_gaps || is_one_read { vec![span] } else { head.into_iter().chain(tail).collect() }
}
