//! Times several ways in turns, so that a machine whose speed drifts treats them alike.

use crate::output::gigabytes_per_second;
use anyhow::Result;
use std::time::{Duration, Instant};

const FEWEST_ROUNDS: u32 = 3;

/// Runs once, and gives GB/s.
pub type Way<'a> = Box<dyn Fn() -> Result<f64> + 'a>;

pub fn timed<'a>(bytes: u64, run: impl Fn() -> Result<()> + 'a) -> Way<'a> {
    Box::new(move || {
        let start = Instant::now();
        run().map(|()| gigabytes_per_second(bytes, start.elapsed()))
    })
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
    Ok(rates.map(|mut rates: Vec<f64>| {
        rates.sort_by(f64::total_cmp);
        rates.get(rates.len() / 2).copied()
    }))
}
