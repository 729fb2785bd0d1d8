//! What peers say to each other, in postcard's format. Every release must speak version 1.
//!
//! Readers ignore whatever follows a message, or the metadata's fields. So a later release can append
//! what more it understands, and use that only with peers that have said so.

use super::address::Address;
use super::memory::{LentRegion, Packing, Strided};
use super::notification::Notification;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Envelope {
    /// The number that the asking side gave the exchange, if the message belongs to one.
    pub exchange: u64,
    pub message: Message,
}

impl Envelope {
    /// `None` if the bytes are from no kvlift of this version.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_stdvec(self).map_err(|error| Error::Internal(error.to_string()))
    }
}

/// In a copy, an address in the owner's slot counts from the slot's start.
#[derive(Serialize, Deserialize)]
pub enum Message {
    /// A greeting, with the sender's address.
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
    Grant(Vec<LentRegion>),
    /// Ends a grant, and says whether all of the chunk was written. Only a scatter is then answered.
    PushEnded {
        whole: bool,
    },
    /// Asks the owner to write `copies`: from the pool, or from a slot that `gather` first fills.
    Pull {
        pool: u64,
        gather: Option<Packing>,
        copies: Vec<Strided>,
        into: Vec<LentRegion>,
    },
    /// Ends an exchange, perhaps with the reason for a refusal.
    Answer(Result<(), String>),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::peer::wire::memory::{Region, Side, Space};

    #[test]
    fn messages_are_as_peers_of_version_1_send_them() {
        let side =
            |base| Side { ids: vec![1, 300], planes: vec![base], block_stride: 4, strides: [5, 6] };
        let copies = vec![Strided { counts: [7, 8], run: 9, src: side(1 << 40), dst: side(10) }];
        let packing = |on_gpu| Some(Packing { copies: copies.clone(), on_gpu });
        let lent = |space, description| {
            vec![LentRegion { region: Region { space, range: 11..12 }, description }]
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
            Message::PushEnded { whole: true },
            Message::Pull {
                pool: 20,
                gather: packing(false),
                copies: copies.clone(),
                into: lent(Space::Device(21), None),
            },
            Message::Answer(Ok(())),
            Message::Answer(Err("no".into())),
        ];
        let sent = messages.map(|message| Envelope { exchange: 23, message }.to_bytes().unwrap());
        assert!(
            sent.iter()
                .all(|bytes| { Envelope::from_bytes(&[bytes, &b"more"[..]].concat()).is_some() })
        );
        assert_eq!(sent.concat(), include_bytes!("../../../c_tests/released/messages_v1.bin"));
    }
}
