//! What peers say to each other, in postcard's format. A change takes a new version of the metadata.

use super::regions::Described;
use crate::peer::Notification;
use crate::transfer::plan::Strided;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// Changes when the sender has forgotten all that went before on this link.
    pub epoch: u64,
    /// The number that the asking side gave the exchange, if the message belongs to one.
    pub exchange: u64,
    pub message: Message,
}

/// Copies between a pool and a slot of its owner's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Packing {
    pub copies: Vec<Strided>,
    /// The slot is a long one, in device memory.
    pub on_gpu: bool,
}

/// In a copy, an address in the owner's slot counts from the slot's start.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// With NIXL's description of how to connect back.
    Hello(Vec<u8>),
    /// The sender will ask no more.
    Goodbye,
    /// The sender will neither ask nor answer any more, and has no write in flight.
    Closing,
    /// Asks for nothing. Sending it is how a dead connection comes to light.
    Ping,
    Notify(Notification),
    /// Asks for a `Grant`: of the pool, or of a slot that `scatter` then empties into it.
    Push {
        pool: u64,
        scatter: Option<Packing>,
    },
    Grant(Vec<Described>),
    /// Ends a grant. Only a scatter is then answered.
    Landed {
        whole: bool,
    },
    /// Asks the owner to write `wire`: from the pool, or from a slot that `gather` first fills.
    Pull {
        pool: u64,
        gather: Option<Packing>,
        wire: Vec<Strided>,
        into: Vec<Described>,
    },
    /// Ends an exchange, perhaps with the reason for a refusal.
    Answer(Result<(), String>),
}
