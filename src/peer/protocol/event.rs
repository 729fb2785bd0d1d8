//! What a driver tells its machine.

use super::exchange::{Active, Exchange, Permit, Resources};
use super::served::{Served, ServedId, Ticket};
use crate::error::{Error, Result};
use crate::peer::wire::{Envelope, LentRegion};

pub enum Event<R: Resources> {
    Received(Envelope),
    Ask(AskEvent<R>),
    Serve(ServeEvent<R>),
    /// Time has passed. `any_cancelled` says that a request may have been cancelled since the last tick.
    Tick {
        any_cancelled: bool,
    },
    /// Find out whether the connection still works.
    Probe,
    /// As `Probe`, before a new import uses this connection.
    Reuse,
    SendFailed(Error),
    /// Our context is closing, so the peer's new chunks are refused.
    StopServing,
    /// The driver is ending, for this reason.
    Close(String),
}

pub enum AskEvent<R: Resources> {
    Submitted(Exchange<R>),
    SlotReady(Active<R>, Result<()>),
    Packed(Active<R>, Result<()>),
    Composed(Active<R>, Result<Envelope>),
    Written { number: u64, result: Result<()> },
    Unpacked(Option<Permit>),
}

pub enum ServeEvent<R: Resources> {
    Delivered { number: u64, result: Result<()> },
    Opened(Ticket, Result<R::ServedMemory>),
    SlotReady(Served<R>, Result<()>),
    Copied(Served<R>, Result<()>),
    Registered(Served<R>, Result<Vec<LentRegion>>),
    Written(ServedId, Result<()>),
}
