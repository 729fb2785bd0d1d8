//! Direct I/O for ops that are short or not aligned. Neighbours make a *span* of sectors, which passes
//! through a buffer in one read, or in one locked read-modify-write.

use super::batch::{Batch, Op};
use super::blocking::run_whole;
use crate::sys::file::{Alignment, Direction, Lock};
use crate::sys::mapping::Mapping;
use parking_lot::Mutex;
use std::io;
use std::ops::Range;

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
        let buffer = free.map_or_else(|| Mapping::new(SPAN_BYTES, SPAN_BYTES, None), Ok);
        let buffer = buffer.map_err(io::Error::other)?;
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
    let file = &batch.section.file;
    let (descriptor, alignment) = file.direct.as_ref().expect("only direct I/O has spans");
    let Alignment { sector, memory } = *alignment;
    let start = ops[0].offset / sector * sector;
    let end = ops.iter().map(Op::end).fold(start, u64::max).next_multiple_of(sector);
    assert!(end - start <= SPAN_BYTES, "a span fits its buffer");
    buffers.lend(end - start, memory, |buffer| {
        let place = |op: &Op| (buffer + (op.offset - start)) as *mut u8;
        let transfer = |direction, range: Range<u64>| {
            let address = buffer + (range.start - start);
            let mut op = Op { offset: range.start, address, size: range.end - range.start };
            // SAFETY: each range below is part of the span, which the buffer holds.
            unsafe { run_whole(descriptor, direction, &mut op) }
        };
        if batch.direction == Direction::Read {
            transfer(Direction::Read, start..end)?;
            for op in ops {
                // SAFETY: the op lies in the span, and the caller vouches for its own memory.
                unsafe { place(op).copy_to_nonoverlapping(op.address as _, op.size as usize) };
            }
            return Ok(());
        }

        let copy_in = || {
            for op in ops {
                // SAFETY: the op lies in the span, and the caller vouches for its own memory.
                unsafe { place(op).copy_from_nonoverlapping(op.address as _, op.size as usize) };
            }
        };
        let take_lock = || Lock::sectors(descriptor, &file.turns, start..end);
        let mut lock = take_lock()?;
        if lock.is_none() {
            if !ops.iter().all(|op| op.is_whole_sectors(*alignment)) {
                return Err(barred("part of a sector cannot be written"));
            }
            // A lock on the whole file keeps everyone from crossing gaps, and whole sectors need none.
            copy_in();
            ops.iter().try_for_each(|op| transfer(Direction::Write, op.range()))?;
            lock = take_lock()?;
        }
        // If that lock has gone, another writer may have put old bytes back, so this writes again.
        if let Some(_lock) = lock {
            for range in to_preserve(ops, start..end, sector) {
                transfer(Direction::Read, range)?;
            }
            copy_in();
            return transfer(Direction::Write, start..end);
        }
        // It may also have gone and come back.
        transfer(Direction::Read, start..end)?;
        // SAFETY: the op lies in the span, and the caller vouches for its own memory.
        let has_arrived = |op: &Op| unsafe {
            libc::memcmp(place(op).cast(), op.address as _, op.size as usize) == 0
        };
        if ops.iter().all(has_arrived) { Ok(()) } else { Err(barred("another writer undid it")) }
    })
}

fn barred(consequence: &str) -> io::Error {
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
