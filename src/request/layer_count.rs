//! Counts the layers that host threads have delivered, as pieces of work end in any order.

use super::Request;
use crate::primitives::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

type Hook = Box<dyn FnOnce() + Send>;

/// Layer n has arrived once every piece has ended whose first layer is n or earlier.
pub struct LayerCount {
    state: Mutex<State>,
    advanced: Condvar,
}

struct State {
    /// For each layer, the pieces that start with it and have not ended.
    running: Vec<usize>,
    /// The first layer that has not arrived, or `u32::MAX` once all have.
    arrived: u32,
    /// By the layer that they wait for.
    hooks: BTreeMap<u32, Vec<Hook>>,
}

impl State {
    fn skip_arrived(&mut self) {
        while let Some(0) = self.running.get(self.arrived as usize) {
            self.arrived += 1;
        }
        if self.arrived as usize >= self.running.len() {
            self.arrived = u32::MAX;
        }
    }
}

impl LayerCount {
    /// Each item is a layer, and a number of pieces that start with it.
    pub fn new(pieces: impl IntoIterator<Item = (u32, usize)>) -> Arc<Self> {
        let mut state = State { running: Vec::new(), arrived: 0, hooks: BTreeMap::new() };
        for (layer, count) in pieces {
            state.running.resize(state.running.len().max(layer as usize + 1), 0);
            state.running[layer as usize] += count;
        }
        state.skip_arrived();
        Arc::new(Self { state: Mutex::new(state), advanced: Condvar::new() })
    }

    /// Has no layer arrive until `earlier` has succeeded or `end_all` is called, not even a layer with
    /// no pieces. Nothing has waited for one yet.
    pub fn follow(self: &Arc<Self>, earlier: &Request) {
        let mut state = self.state.lock();
        match state.running.first_mut() {
            Some(pieces) => *pieces += 1,
            None => state.running.push(1),
        }
        state.arrived = 0;
        drop(state);
        let count = self.clone();
        earlier.on_end(move |outcome| {
            if outcome.result.is_ok() {
                count.end_piece(0);
            }
        });
    }

    /// Notes that a piece which starts with that layer has ended, well or badly.
    pub fn end_piece(&self, layer: u32) {
        self.update(|state| state.running[layer as usize] -= 1);
    }

    /// For when the work has ended, whatever became of its pieces.
    pub fn end_all(&self) {
        self.update(|state| state.arrived = u32::MAX);
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let before = state.arrived;
        change(&mut state);
        state.skip_arrived();
        let arrived = state.arrived;
        if arrived != before {
            let later = state.hooks.split_off(&arrived);
            std::mem::replace(&mut state.hooks, later).into_values().flatten().for_each(|it| it());
            self.advanced.notify_all();
        }
    }

    /// Whether the layer has arrived within that time.
    pub fn wait(&self, layer: u32, time: Duration) -> bool {
        let mut state = self.state.lock();
        if state.arrived <= layer && !time.is_zero() {
            self.advanced.wait_while_for(&mut state, |state| state.arrived <= layer, time);
        }
        state.arrived > layer
    }

    /// Calls `hook` when the layer arrives, or now if it has. It is brief, and calls no CUDA.
    pub fn on_arrival(&self, layer: u32, hook: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock();
        if state.arrived > layer {
            hook();
        } else {
            state.hooks.entry(layer).or_default().push(Box::new(hook));
        }
    }
}

#[cfg(all(test, not(shuttle)))]
mod tests {
    use super::*;

    #[test]
    fn a_layer_waits_for_every_piece_that_starts_at_or_before_it() {
        let count = LayerCount::new([(0, 2), (2, 1), (4, 1)]);
        let arrived = || (0..6).filter(|layer| count.wait(*layer, Duration::ZERO)).count();
        let (sender, called) = std::sync::mpsc::channel();
        count.on_arrival(3, move || sender.send(()).unwrap());
        count.end_piece(2);
        count.end_piece(0);
        assert_eq!((arrived(), called.try_recv().is_ok()), (0, false));
        count.end_piece(0);
        assert_eq!((arrived(), called.try_recv().is_ok()), (4, true));
        count.end_all();
        assert_eq!(arrived(), 6);
    }
}
