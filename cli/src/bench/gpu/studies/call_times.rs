//! Times calls that put their work on a stream: in submit, and to completion.

use crate::baseline::{Copies, Stream};
use crate::bench::gpu::compare::MemoryBench;
use crate::bench::timing::{percentile, sample_in_turns};
use anyhow::Result;
use std::time::{Duration, Instant};

/// Both are counted from the start of the first call.
#[derive(Clone, Copy)]
pub struct CallTimes {
    pub submitted: Duration,
    pub ended: Duration,
}

/// One way of copying. Each call of `enqueue` puts `copies` on a stream, which its caller then waits for.
#[derive(Clone, Copy)]
pub struct QueuedWay<'a> {
    pub name: &'a str,
    pub copies: &'a Copies,
    pub enqueue: &'a dyn Fn(&Stream) -> Result<()>,
}

pub fn microseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e6
}

impl CallTimes {
    /// Calls `enqueue`, and waits for the stream.
    pub fn measure(stream: &Stream, enqueue: impl FnOnce(&Stream) -> Result<()>) -> Result<Self> {
        let start = Instant::now();
        let mut submitted = Duration::ZERO;
        stream.run(|stream| enqueue(stream).inspect(|()| submitted = start.elapsed()))?;
        Ok(Self { submitted, ended: start.elapsed() })
    }

    pub fn median(samples: &[Self]) -> Self {
        Self {
            submitted: percentile(samples.iter().map(|sample| sample.submitted), 50),
            ended: percentile(samples.iter().map(|sample| sample.ended), 50),
        }
    }

    /// The rate as a share of that of `baseline`, which moved as many bytes.
    pub fn share_of(self, baseline: Self) -> f64 {
        baseline.ended.div_duration_f64(self.ended)
    }
}

/// Runs each way once, which also warms it up.
pub fn check_each(bench: &MemoryBench, stream: &Stream, ways: &[QueuedWay]) -> Result<()> {
    ways.iter().try_for_each(|way| bench.check(way.name, way.copies, || stream.run(way.enqueue)))
}

/// The median times of each way, in turns. A sample is `calls` calls back to back.
pub fn time_each(
    stream: &Stream,
    ways: &[QueuedWay],
    calls: u32,
    rounds: u32,
) -> Result<Vec<CallTimes>> {
    let samples = sample_in_turns(ways, rounds, |way| {
        CallTimes::measure(stream, |stream| (0..calls).try_for_each(|_| (way.enqueue)(stream)))
    })?;
    Ok(samples.iter().map(|samples| CallTimes::median(samples)).collect())
}
