//! The types that the simulation gives the protocol.

use super::memory::Lease;
use crate::peer::protocol::exchange::Resources;
use std::cell::Cell;
use std::rc::Rc;

pub struct Simulated;

/// An index into the ledger. Messages carry it in place of a pool's serial.
pub type RecordId = usize;

pub struct Payload {
    pub id: RecordId,
    /// The asking side's end of a chunk.
    pub block: Option<Lease>,
    pub slot: Option<Lease>,
    pub is_cancelled: Rc<Cell<bool>>,
}

pub struct ServedMemory {
    pub id: RecordId,
    pub block: Lease,
    pub slot: Option<Lease>,
    /// What a pull has lent.
    pub destination: Option<Lease>,
}

impl Resources for Simulated {
    type Payload = Payload;
    type Reply = RecordId;
    type ServedMemory = ServedMemory;

    fn is_cancelled(payload: &Payload) -> bool {
        payload.is_cancelled.get()
    }
}

impl Payload {
    /// What the transport touches.
    pub fn exposed(&self) -> Lease {
        self.slot.or(self.block).expect("it is a chunk")
    }
}

impl ServedMemory {
    /// What the transport touches.
    pub fn exposed(&self) -> Lease {
        self.slot.unwrap_or(self.block)
    }
}
