//! Waits for a layer of a transfer, on the host or on a stream.

use super::hold::hold_until;
use super::scheduler::Scheduler;
use super::signal::Signal;
use crate::error::{Result, bail};
use crate::primitives::Instant;
use crate::request::{LayerCount, Request, SharedResults, WAITER_PACE};
use crate::sys::cuda::Stream;
use std::sync::Arc;
use std::time::Duration;

/// How one part of a transfer counts the layers that have arrived.
pub enum Arrivals {
    /// The GPU raises the signal to their number, of `layers` in all.
    OnStream {
        signal: Arc<Signal>,
        layers: u32,
    },
    OnHost(Arc<LayerCount>),
}

pub struct PartLayers {
    pub request: Arc<Request>,
    pub arrivals: Arrivals,
}

/// The layers of a whole transfer.
pub struct Layers {
    /// As many as the copy with the most selects.
    pub count: u32,
    pub parts: Vec<PartLayers>,
    pub results: SharedResults,
}

impl PartLayers {
    /// False if `timeout` passes first, counted from `start`.
    fn wait(&self, layer: u32, start: Instant, timeout: Duration) -> bool {
        let (signal, layers) = match &self.arrivals {
            Arrivals::OnHost(count) => {
                return count.wait(layer, timeout.saturating_sub(start.elapsed()));
            }
            Arrivals::OnStream { signal, layers } => (signal, *layers),
        };
        let began = Instant::now();
        // After a fault of the GPU, only the request ends.
        while !signal.has_reached(layers.min(layer + 1)) && !self.request.has_ended() {
            if start.elapsed() >= timeout {
                return false;
            }
            WAITER_PACE.pause(began.elapsed());
        }
        true
    }
}

impl Layers {
    fn check(&self, layer: u32) -> Result<()> {
        let count = self.count;
        if layer >= count {
            bail!(
                OutOfRange,
                "layer is {layer}, but the request selects {count} layers, which count from 0"
            );
        }
        Ok(())
    }

    pub fn wait(&self, layer: u32, timeout: Duration) -> Result<()> {
        self.check(layer)?;
        let start = Instant::now();
        if !self.parts.iter().all(|part| part.wait(layer, start, timeout)) {
            bail!(Timeout, "layer {layer} has not arrived after {timeout:?}");
        }
        self.results.lock().check_layer(layer)
    }

    /// Makes later work on `stream` wait for the layer.
    pub fn make_wait(&self, scheduler: &Scheduler, stream: Stream, layer: u32) -> Result<()> {
        self.check(layer)?;
        scheduler.queue_waits(stream, |queue, holds| {
            for part in &self.parts {
                match &part.arrivals {
                    Arrivals::OnStream { signal, layers } => {
                        let count = (layer + 1).min(*layers);
                        if !signal.has_reached(count) {
                            hold_until(queue, signal.clone(), count, holds)?;
                        }
                    }
                    // A held stream could block the part's calls, so the host waits in its place.
                    Arrivals::OnHost(count) if part.request.calls_cuda() => {
                        count.wait(layer, Duration::MAX);
                    }
                    Arrivals::OnHost(count) if count.wait(layer, Duration::ZERO) => {}
                    Arrivals::OnHost(count) => {
                        let arrived = scheduler.signal(1)?;
                        let to_raise = arrived.clone();
                        count.on_arrival(layer, move || to_raise.raise(1));
                        hold_until(queue, arrived, 1, holds)?;
                    }
                }
            }
            Ok(())
        })
    }
}
