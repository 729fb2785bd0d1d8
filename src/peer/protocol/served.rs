//! A chunk that the peer has asked us for.

use super::exchange::Resources;
use crate::peer::wire::{LentRegion, Packing, Strided};

/// The contents of a `Push` or `Pull` message. Nothing in it has been checked.
pub enum ChunkRequest {
    Push { pool: u64, scatter: Option<Packing> },
    Pull { pool: u64, gather: Option<Packing>, copies: Vec<Strided>, into: Vec<LentRegion> },
}

/// Our own number for a chunk. The peer's number is not relied on to be unique.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ServedId(pub(super) u64);

/// What the machine knows of a chunk. The driver only passes it back.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub(super) id: ServedId,
    /// The peer's number for the exchange.
    pub(super) number: u64,
    pub(super) is_push: bool,
    pub(super) has_slot: bool,
}

pub struct Served<R: Resources> {
    pub ticket: Ticket,
    pub memory: R::ServedMemory,
}
