//! Series of matrix products that stand for a model, and copies that run beside them.

use crate::baseline::Gemms;
use crate::bench::gpu::compare::Way;
use anyhow::Result;
use std::thread;
use std::time::{Duration, Instant};

/// A series of matrix products.
#[derive(Clone, Copy)]
pub struct Load {
    pub name: &'static str,
    /// In each product.
    pub tokens: i32,
    pub products: u64,
    /// From a CUDA graph. Otherwise each product is launched by itself.
    pub is_replayed: bool,
}

impl Load {
    pub fn time(self, gemms: &mut Gemms) -> Result<Duration> {
        if self.is_replayed {
            gemms.time_replayed(self.tokens, self.products)
        } else {
            gemms.time(self.tokens, self.products)
        }
    }
}

/// Each of the two takes an H100 about 50 ms.
pub const DECODE: Load = Load { name: "decode", tokens: 32, products: 1100, is_replayed: false };
pub const PREFILL: Load = Load { name: "prefill", tokens: 4096, products: 64, is_replayed: false };

/// The times of a load and of copies that ran at once.
pub struct Overlap {
    pub load: Duration,
    pub mean_copy: Duration,
}

/// Repeats the way's copy for as long as the load lasts.
pub fn run_together(gemms: &mut Gemms, load: Load, way: Way) -> Result<Overlap> {
    thread::scope(|scope| {
        let products = scope.spawn(|| load.time(gemms));
        let start = Instant::now();
        let mut end_times = Vec::new();
        while end_times.is_empty() || !products.is_finished() {
            (way.run)()?;
            end_times.push(start.elapsed());
        }
        // The last copy had the GPU to itself for a part of its time.
        let overlapping = (end_times.len() - 1).max(1);
        Ok(Overlap {
            load: products.join().expect("the load does not panic")?,
            mean_copy: end_times[overlapping - 1] / overlapping as u32,
        })
    })
}

/// With no copy. It runs on a new thread, as `run_together` has it, so that a thread's first calls
/// cost both alike.
pub fn run_alone(gemms: &mut Gemms, load: Load) -> Result<Overlap> {
    let time = thread::scope(|scope| scope.spawn(|| load.time(gemms)).join());
    Ok(Overlap { load: time.expect("the load does not panic")?, mean_copy: Duration::ZERO })
}
