//! The chunks that wait for their turn with one peer.
//!
//! Each priority has a window of its own, since a chunk also keeps its permit while it waits for our
//! workers, where a low priority can wait for long. Chunks that we pack on the GPU share a fourth: their
//! copies can wait behind a held stream, and so must take no permit that this stream's chunks need.

use super::action::{Actions, AskAction};
use super::exchange::{Active, Exchange, Permit, Resources};
use std::collections::VecDeque;
use std::time::Duration;

/// The most chunks of one window that are under way with one peer.
pub const WINDOW: usize = 8;
const PRIORITIES: usize = 3;
pub const WINDOW_COUNT: usize = PRIORITIES + 1;

struct Queued<R: Resources> {
    exchange: Exchange<R>,
    since: Duration,
}

impl<R: Resources> Queued<R> {
    /// No push begins while a failed one is unsettled: it could be to the same blocks, and be overwritten.
    fn is_held(&self) -> bool {
        self.exchange.kind.is_push() && self.exchange.session.late_pushes.any_unsettled()
    }
}

pub struct Windows<R: Resources> {
    /// By priority, and then again for the chunks that are packed on the GPU.
    queues: [VecDeque<Queued<R>>; 2 * PRIORITIES],
    /// The permits that each window has given out. The last window is that of all the later queues.
    under_way: [usize; WINDOW_COUNT],
    /// Pushes that wait for a failed one, each since it was moved here so that pulls can pass it.
    held: VecDeque<Queued<R>>,
    /// No chunk in `queues` has a shorter timeout.
    shortest_timeout: Duration,
}

impl<R: Resources> Windows<R> {
    pub fn new() -> Self {
        Self {
            queues: Default::default(),
            under_way: [0; WINDOW_COUNT],
            held: VecDeque::new(),
            shortest_timeout: Duration::ZERO,
        }
    }

    pub fn queue(&mut self, exchange: Exchange<R>, now: Duration) {
        self.queue_for(&exchange).push_back(Queued { exchange, since: now });
    }

    fn queue_for(&mut self, exchange: &Exchange<R>) -> &mut VecDeque<Queued<R>> {
        self.shortest_timeout = self.shortest_timeout.min(exchange.timeout);
        let first = if exchange.kind.calls_cuda() { PRIORITIES } else { 0 };
        &mut self.queues[first + exchange.priority as usize]
    }

    /// Puts the held pushes back in their places, once the failed ones have settled.
    pub fn release_held(&mut self, now: Duration) {
        if self.held.front().is_some_and(Queued::is_held) {
            return;
        }
        while let Some(Queued { exchange, .. }) = self.held.pop_back() {
            self.queue_for(&exchange).push_front(Queued { exchange, since: now });
        }
    }

    /// The next chunk that may begin.
    pub fn next(&mut self, now: Duration) -> Option<Active<R>> {
        for (index, queue) in self.queues.iter_mut().enumerate() {
            while queue.front().is_some_and(Queued::is_held) {
                self.held.push_back(Queued { exchange: queue.pop_front()?.exchange, since: now });
            }
            let window = index.min(PRIORITIES);
            if self.under_way[window] < WINDOW && !queue.is_empty() {
                let exchange = queue.pop_front()?.exchange;
                self.under_way[window] += 1;
                return Some(Active { exchange, permit: Some(Permit { window }) });
            }
        }
        None
    }

    pub fn give_back(&mut self, permit: Option<Permit>) {
        if let Some(Permit { window }) = permit {
            self.under_way[window] -= 1;
        }
    }

    pub fn has_queued(&self) -> bool {
        self.queues.iter().chain([&self.held]).any(|queue| !queue.is_empty())
    }

    /// The peer's other answers give these no more time: the failed push may have used another connection.
    pub fn time_out_held(&self, now: Duration) {
        for Queued { exchange, since } in &self.held {
            if now.saturating_sub(*since) > exchange.timeout {
                exchange.time_out();
            }
        }
    }

    /// Times out the chunks that have waited too long behind answers that the peer has owed since
    /// `silent_since`. It looks at none while the peer answers in time.
    pub fn keep_deadlines(&mut self, silent_since: Duration, now: Duration) {
        if now.saturating_sub(silent_since) <= self.shortest_timeout {
            return;
        }
        self.shortest_timeout = Duration::MAX;
        for Queued { exchange, since } in self.queues.iter().flatten() {
            if now.saturating_sub(silent_since.max(*since)) > exchange.timeout {
                exchange.time_out();
            } else {
                self.shortest_timeout = self.shortest_timeout.min(exchange.timeout);
            }
        }
    }

    /// Ends the chunks whose peer is lost or whose request is cancelled.
    pub fn end_unwanted(&mut self, actions: &mut Actions<R>) {
        for queue in self.queues.iter_mut().chain([&mut self.held]) {
            for queued in std::mem::take(queue) {
                match queued.exchange.check() {
                    Ok(()) => queue.push_back(queued),
                    unwanted => actions.ask(AskAction::End(queued.exchange, unwanted)),
                }
            }
        }
    }
}
