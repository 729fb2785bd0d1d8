//! Timing. Several ways take turns, so that a machine whose speed drifts treats them alike.

use crate::output::gigabytes_per_second;
use anyhow::Result;
use std::time::{Duration, Instant};

const FEWEST_ROUNDS: u32 = 3;
/// A slow way between memories stops repeating after this long.
pub const PATIENCE: Duration = Duration::from_secs(1);

/// Runs once, and gives GB/s.
pub type Way<'a> = Box<dyn Fn() -> Result<f64> + 'a>;

pub fn timed<'a>(bytes: u64, run: impl Fn() -> Result<()> + 'a) -> Way<'a> {
    Box::new(move || time(&run).map(|time| gigabytes_per_second(bytes, time)))
}

/// The median of each way that is present. Each round has a new order, so that no way always
/// follows the same other. After the first few, no round starts once `patience` has passed.
pub fn take_turns<const N: usize>(
    ways: [Option<Way>; N],
    rounds: u32,
    patience: Duration,
) -> Result<[Option<f64>; N]> {
    let mut rates = [const { Vec::new() }; N];
    let mut turns: Vec<_> = ways
        .iter()
        .zip(&mut rates)
        .filter_map(|(way, rates)| Some((way.as_ref()?, rates)))
        .collect();
    let (mut rng, began) = (fastrand::Rng::with_seed(4), Instant::now());
    for _ in (0..rounds).take_while(|round| *round < FEWEST_ROUNDS || began.elapsed() < patience) {
        rng.shuffle(&mut turns);
        for (way, rates) in &mut turns {
            rates.push(way()?);
        }
    }
    Ok(rates.map(|rates: Vec<f64>| (!rates.is_empty()).then(|| percentile(rates, 50))))
}

pub fn time(run: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    run().map(|()| start.elapsed())
}

/// The results of at least one run, and up to `count`.
pub fn repeat<T>(count: u32, run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    repeat_since(Instant::now(), count, run)
}

fn repeat_since<T>(
    began: Instant,
    count: u32,
    mut run: impl FnMut() -> Result<T>,
) -> Result<Vec<T>> {
    (0..count).take_while(|done| *done == 0 || began.elapsed() < PATIENCE).map(|_| run()).collect()
}

/// As `repeat`, after a run to warm up.
pub fn sample<T>(count: u32, mut run: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    let began = Instant::now();
    run().and_then(|_| repeat_since(began, count, run))
}

/// There is a value, and none is NaN.
pub fn percentile<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>, percent: usize) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_by(|a, b| a.partial_cmp(b).expect("no value is NaN"));
    values[values.len() * percent / 100]
}
