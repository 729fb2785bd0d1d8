//! What peers say to each other, in postcard's format. Every release must speak version 1.
//!
//! Readers ignore whatever follows a message, or the metadata's fields. So a later release can append
//! what more it understands, and use that only with peers that have said so.

use super::address::Address;
use super::inbox::Notification;
use super::regions::Described;
use crate::error::{Error, Result};
use crate::plan::Strided;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// The number that the asking side gave the exchange, if the message belongs to one.
    pub exchange: u64,
    pub message: Message,
}

impl Envelope {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(|error| Error::Internal(error.to_string()))
    }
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
    /// With the way back.
    Hello(Address),
    /// Refuses a `Hello`, since the two agents have been tried before. Another agent may greet.
    TriedBefore,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nixl::Region;
    use crate::plan::Side;
    use crate::sys::nixl::Space;

    #[test]
    fn messages_are_as_peers_of_version_1_send_them() {
        let side =
            |base| Side { ids: vec![1, 300], planes: vec![base], block_stride: 4, strides: [5, 6] };
        let copies = vec![Strided { counts: [7, 8], run: 9, src: side(1 << 40), dst: side(10) }];
        let packing = |on_gpu| Some(Packing { copies: copies.clone(), on_gpu });
        let lent = |space, description| {
            vec![Described { region: Region { space, range: 11..12 }, description }]
        };
        let messages = [
            Message::Hello(Address { connection: vec![13], listeners: vec!["a".into()] }),
            Message::TriedBefore,
            Message::Closing,
            Message::Ping,
            Message::Notify(Notification {
                worker_id: 14,
                bytes: vec![15],
                digests: vec![[16; 32]],
            }),
            Message::Push { pool: 17, scatter: packing(true) },
            Message::Grant(lent(Space::Host(18), Some(vec![19]))),
            Message::Landed { whole: true },
            Message::Pull {
                pool: 20,
                gather: packing(false),
                wire: copies.clone(),
                into: lent(Space::Device(21), None),
            },
            Message::Answer(Ok(())),
            Message::Answer(Err("no".into())),
        ];
        let sent = messages.map(|message| Envelope { exchange: 23, message }.to_bytes().unwrap());
        assert!(sent.iter().all(|bytes| {
            postcard::from_bytes::<Envelope>(&[bytes, &b"more"[..]].concat()).is_ok()
        }));
        assert_eq!(sent.concat(), include_bytes!("../../c_tests/released/messages_v1.bin"));
    }
}
