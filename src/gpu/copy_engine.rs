//! Gives copies to the GPU's copy engine, which takes no SMs: as merged runs, or as rectangles.

use crate::error::Result;
use crate::plan::{End, RUNS_PER_RECTANGLE, Strided, rectangles};
use crate::sys::cuda::{Copies, Current, Rectangle, Stream};

/// Runs in one driver call. This bounds the list, however many runs a plan has.
const BATCH: usize = 1024;
/// The link takes longer over this many staged runs than the driver does over the next call's.
const FIRST_RUNS: usize = 8;

/// The driver takes microseconds over each rectangle before any of a call's starts. So the first call has
/// one, and each later call this many times as many as the one before.
const GROWTH: usize = 4;
const MOST_RECTANGLES: usize = 64;
/// Each rectangle costs the link about 4 us, and a run in a batch next to nothing. So fewer
/// neighbouring blocks than this go as runs, if a call can take several.
const FEWEST_BLOCK_ROWS: u64 = 32;

/// Copies that have yet to be queued. Whatever is left when it is dropped is left out.
pub struct EngineCopies<'a> {
    current: &'a Current<'a>,
    stream: Stream,
    batch: Copies,
    rectangles: Vec<Rectangle>,
    rectangles_per_call: usize,
    runs_per_call: usize,
}

impl<'a> EngineCopies<'a> {
    pub fn new(current: &'a Current<'a>, stream: Stream) -> Self {
        Self {
            current,
            stream,
            batch: Copies::default(),
            rectangles: Vec::new(),
            rectangles_per_call: 1,
            runs_per_call: BATCH,
        }
    }

    /// For a link that may be idle. None of a call's runs starts until the driver has taken in all of them.
    pub fn start_with_few_runs(&mut self) {
        self.runs_per_call = FIRST_RUNS;
    }

    /// # Safety
    /// As `Gpu::enqueue`. `seams` are those of the source and of the destination, ascending.
    pub unsafe fn add(&mut self, copy: &Strided, seams: [&[u64]; 2]) -> Result<()> {
        if let Some(pitched) = rectangles(copy, seams) {
            let pitches = [End::Src, End::Dst].map(|end| pitched.pitch(end));
            let (width, rows) = (pitched.width(), pitched.rows.count);
            // SAFETY: these are the caller's runs, and none of them crosses a seam.
            return pitched.try_for_each(|starts| unsafe {
                self.add_rectangle(Rectangle { starts, pitches, width, rows })
            });
        }
        if let Some(stretches) = copy.block_rows(seams) {
            let (pitches, width) = ([copy.src.block_stride, copy.dst.block_stride], copy.run);
            let fewest_rows = if self.current.batches_copies(self.stream) {
                FEWEST_BLOCK_ROWS
            } else {
                RUNS_PER_RECTANGLE
            };
            for (starts, rows) in stretches {
                let row = |row: u64| [0, 1].map(|end| starts[end] + row * pitches[end]);
                // SAFETY: these are the caller's runs, and none of them crosses a seam.
                unsafe {
                    if rows < fewest_rows {
                        (0..rows).try_for_each(|it| self.add_run(row(it), width, seams))?;
                    } else {
                        self.add_rectangle(Rectangle { starts, pitches, width, rows })?;
                    }
                }
            }
            return Ok(());
        }
        let mut result = Ok(());
        copy.for_each_run(|from, to, size| {
            if result.is_ok() {
                // SAFETY: the caller's contract is this call's.
                result = unsafe { self.add_run([from, to], size, seams) };
            }
        });
        result
    }

    /// # Safety
    /// As `add`, for a rectangle that crosses no seam.
    unsafe fn add_rectangle(&mut self, rectangle: Rectangle) -> Result<()> {
        self.rectangles.push(rectangle);
        if self.rectangles.len() < self.rectangles_per_call {
            return Ok(());
        }
        self.rectangles_per_call = MOST_RECTANGLES.min(GROWTH * self.rectangles_per_call);
        // SAFETY: the caller's contract covers what was added.
        unsafe { self.send_rectangles() }
    }

    /// # Safety
    /// As `add`.
    pub unsafe fn add_run(
        &mut self,
        starts: [u64; 2],
        size: u64,
        seams: [&[u64]; 2],
    ) -> Result<()> {
        push_run(&mut self.batch, starts, size, seams);
        if self.batch.sizes.len() < self.runs_per_call {
            return Ok(());
        }
        self.runs_per_call = BATCH.min(GROWTH * self.runs_per_call);
        // SAFETY: the caller's contract covers what was added.
        unsafe { self.send() }
    }

    /// # Safety
    /// The contracts of the calls that added the runs still hold.
    pub unsafe fn send(&mut self) -> Result<()> {
        // SAFETY: `push_run` keeps each range within one piece; the rest is the caller's word.
        unsafe {
            self.send_rectangles()?;
            self.current.copy(self.stream, &std::mem::take(&mut self.batch))
        }
    }

    /// # Safety
    /// As `send`.
    unsafe fn send_rectangles(&mut self) -> Result<()> {
        // SAFETY: a rectangle crosses no seam; the rest is the caller's word.
        unsafe { self.current.copy_rectangles(self.stream, &self.rectangles) }?;
        self.rectangles.clear();
        Ok(())
    }
}

fn push_run(batch: &mut Copies, [mut from, mut to]: [u64; 2], mut left: u64, seams: [&[u64]; 2]) {
    while left > 0 {
        let size = left.min(until_seam(seams[0], from)).min(until_seam(seams[1], to));
        batch.push(from, to, size);
        from += size;
        to += size;
        left -= size;
    }
}

fn until_seam(seams: &[u64], address: u64) -> u64 {
    seams
        .get(seams.partition_point(|seam| *seam <= address))
        .map_or(u64::MAX, |seam| seam - address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_cut_at_the_seams_of_either_side() {
        let mut batch = Copies::default();
        push_run(&mut batch, [1000, 5000], 300, [&[1000, 1050, 1300], &[5250]]);
        assert!(batch.iter().eq([(1000, 5000, 50), (1050, 5050, 200), (1250, 5250, 50)]));
    }
}
