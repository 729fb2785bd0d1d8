//! What each exchange's caller has seen, checked against what happens to memory.

use super::memory::{GARBAGE, Lease, Memory};
use super::resources::{Payload, RecordId, ServedMemory};
use crate::error::{Error, Result};
use crate::peer::protocol::exchange::{Failure, Kind, OwnSlot};
use crate::peer::protocol::window::WINDOW;
use crate::sync::Priority;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

pub struct Record {
    /// The side that asks.
    pub side: usize,
    pub kind: Kind,
    /// `None` is the window for chunks that are packed on the GPU.
    window: Option<Priority>,
    pub src: usize,
    pub dst: usize,
    pub is_cancelled: Rc<Cell<bool>>,
    is_under_way: bool,
    /// A greeting or a notification has reached the peer.
    pub is_delivered: bool,
    pub outcome: Option<Result<(), Failure>>,
}

#[derive(Default)]
pub struct Ledger {
    pub memory: Memory,
    pub records: Vec<Record>,
    /// The kinds of event that have happened.
    pub seen: BTreeSet<&'static str>,
}

/// What an exchange moves. It is never `GARBAGE`.
fn value_of(id: RecordId) -> u64 {
    id as u64 + 1
}

impl Record {
    fn is_unsettled(&self) -> bool {
        matches!(&self.outcome, Some(Err(failure)) if failure.unsettled.is_pending())
    }
}

impl Ledger {
    pub fn add(&mut self, side: usize, kind: Kind, priority: Priority) -> Payload {
        let id = self.records.len();
        let src = self.memory.add_block(value_of(id));
        let dst = self.memory.add_block(GARBAGE);
        let block = match kind {
            Kind::Push(_) => Some(self.memory.lease(src)),
            Kind::Pull(_) => Some(self.memory.lease(dst)),
            Kind::Greeting | Kind::Notification => None,
        };
        let is_cancelled = Rc::<Cell<bool>>::default();
        self.records.push(Record {
            side,
            kind,
            window: (kind.own_slot() != OwnSlot::OnGpu).then_some(priority),
            src,
            dst,
            is_cancelled: is_cancelled.clone(),
            is_under_way: false,
            is_delivered: false,
            outcome: None,
        });
        Payload { id, block, slot: None, is_cancelled }
    }

    /// A chunk has left its queue.
    pub fn begin_chunk(&mut self, id: RecordId) {
        self.records[id].is_under_way = true;
        let Record { side, kind, window, .. } = self.records[id];
        let ours = || self.records.iter().filter(|record| record.side == side);
        let under_way =
            ours().filter(|record| record.is_under_way && record.window == window).count();
        assert!(under_way <= WINDOW, "a window has overflowed");
        let has_late_push = ours().any(|record| record.kind.is_push() && record.is_unsettled());
        assert!(!(kind.is_push() && has_late_push), "a push began before a failed one had settled");
        if under_way == WINDOW {
            self.seen.insert("a full window");
        }
    }

    /// `is_exempt` allows the write whatever the caller was told.
    pub fn copy(&mut self, id: RecordId, from: Lease, to: Lease, is_exempt: bool) {
        self.memory.copy(from, to);
        let record = &self.records[id];
        if to.cell != record.dst {
            if record.outcome.is_some() {
                self.seen.insert("a late write to a slot");
            }
            return;
        }
        assert_eq!(*self.memory.block(record.dst), value_of(id), "a pool got the wrong bytes");
        if record.outcome.is_some() && !is_exempt {
            assert!(record.is_unsettled(), "a pool was written after its exchange had settled");
            self.seen.insert("a late write to a pool");
        }
    }

    pub fn release_payload(&mut self, payload: Payload) {
        self.records[payload.id].is_under_way = false;
        for lease in payload.block.into_iter().chain(payload.slot) {
            self.memory.release(lease);
        }
    }

    pub fn release_served(&mut self, served: ServedMemory) {
        for lease in served.slot.into_iter().chain([served.block]) {
            self.memory.release(lease);
        }
    }

    pub fn report(&mut self, id: RecordId, outcome: Result<(), Failure>) {
        let record = &mut self.records[id];
        assert!(record.outcome.is_none(), "an exchange ended twice");
        match (&outcome, record.kind) {
            (Ok(()), Kind::Push(_) | Kind::Pull(_)) => {
                assert_eq!(
                    *self.memory.block(record.dst),
                    value_of(id),
                    "a success lacks its bytes"
                );
            }
            (Ok(()), _) => assert!(record.is_delivered, "a success was not delivered"),
            (Err(failure), _) => {
                assert!(failure.error != Error::Cancelled || record.is_cancelled.get());
            }
        }
        self.seen.insert(describe(&outcome, record.kind));
        record.outcome = Some(outcome);
        // The caller reuses its source as soon as it may.
        if record.kind.is_push() && !record.is_unsettled() {
            *self.memory.block(record.src) = GARBAGE;
        }
    }
}

fn describe(outcome: &Result<(), Failure>, kind: Kind) -> &'static str {
    let Err(Failure { error, .. }) = outcome else {
        return match kind {
            Kind::Greeting => "a greeting",
            Kind::Notification => "a notification",
            Kind::Push(_) => "a push",
            Kind::Pull(_) => "a pull",
        };
    };
    match error {
        Error::Cancelled => "a cancel",
        Error::Busy(_) => "a greeting turned away",
        Error::Peer(text) if text.contains("did not answer within") => "a timeout",
        Error::Peer(text) if text.contains("its context was released") => "a closed peer",
        Error::Peer(text) if text.contains("refused: the pool has been") => "a closing peer",
        Error::Peer(text) if text.contains("refused") => "a refusal",
        Error::Peer(_) => "a lost peer",
        _ => "a local failure",
    }
}
