//! Sends a long message as pieces that each fit one fragment of UCX's, and puts it together again.
//!
//! UCX pairs the n-th endpoints that two agents make for each other. After a failed connect, or any other
//! that one side makes alone, ours can be paired with one that the peer has closed. Writes and short
//! messages still arrive then, but messages of several fragments vanish with no error.

use super::message::{Envelope, Message, Piece};
use crate::error::{Error, Result};
use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

/// With our header and NIXL's this is under 4 KiB. UCX's fragments have 8 KiB over TCP, shared memory and RC.
const PIECE_BYTES: usize = 3840;
/// How long a message that has begun is kept, from an agent that we have no link with.
const STRANGERS_PATIENCE: Duration = Duration::from_secs(60);

/// Long messages so far.
static SENT: AtomicU64 = AtomicU64::new(0);

pub fn send(envelope: &Envelope, mut post: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    let encode = |envelope: &Envelope| {
        postcard::to_stdvec(envelope).map_err(|error| Error::Internal(error.to_string()))
    };
    let whole = encode(envelope)?;
    if whole.len() <= PIECE_BYTES {
        return post(&whole);
    }
    let serial = SENT.fetch_add(1, Ordering::Relaxed);
    whole.chunks(PIECE_BYTES).enumerate().try_for_each(|(index, bytes)| {
        let offset = index * PIECE_BYTES;
        let piece = Piece { offset, total: whole.len(), bytes: bytes.to_vec() };
        post(&encode(&Envelope {
            epoch: envelope.epoch,
            exchange: serial,
            message: Message::Piece(piece),
        })?)
    })
}

/// The message that each sender is in the middle of.
#[derive(Default)]
pub struct Assembly(HashMap<String, Partial>);

struct Partial {
    serial: u64,
    bytes: Vec<u8>,
    since: Instant,
}

impl Assembly {
    /// Gives a message once it is whole. One that cannot be read is from no kvlift of this version, and one
    /// with a gap is from a connection that broke; neither gets an answer.
    pub fn take(&mut self, sender: &str, received: &[u8]) -> Option<Envelope> {
        let envelope: Envelope = postcard::from_bytes(received).ok()?;
        let (Message::Piece(piece), serial) = (&envelope.message, envelope.exchange) else {
            return Some(envelope);
        };
        // What is left of a closed connection can arrive after the start of the next.
        if piece.offset == 0 && self.0.get(sender).is_none_or(|partial| partial.serial < serial) {
            self.0.insert(
                sender.to_owned(),
                Partial { serial, bytes: Vec::new(), since: Instant::now() },
            );
        }
        let partial = self.0.get_mut(sender)?;
        if (partial.serial, partial.bytes.len()) != (serial, piece.offset) {
            return None;
        }
        partial.bytes.extend(&piece.bytes);
        if partial.bytes.len() < piece.total {
            return None;
        }
        postcard::from_bytes(&self.0.remove(sender)?.bytes).ok()
    }

    pub fn forget_strangers(&mut self, has_link: impl Fn(&str) -> bool) {
        self.0.retain(|sender, partial| {
            has_link(sender) || partial.since.elapsed() < STRANGERS_PATIENCE
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn body(size: usize) -> Vec<u8> {
        (0..size).map(|at| (at % 251) as u8).collect()
    }

    fn pieces(size: usize) -> Vec<Vec<u8>> {
        let (envelope, mut sent) =
            (Envelope { epoch: 1, exchange: 2, message: Message::Hello(body(size)) }, Vec::new());
        let record = |bytes: &[u8]| {
            sent.push(bytes.to_vec());
            Ok(())
        };
        send(&envelope, record).unwrap();
        sent
    }

    /// The sizes of the messages that arrive whole.
    fn receive<'a>(received: impl IntoIterator<Item = (&'a str, &'a Vec<u8>)>) -> Vec<usize> {
        let mut assembly = Assembly::default();
        let size = |envelope: Envelope| match envelope {
            Envelope { epoch: 1, exchange: 2, message: Message::Hello(bytes) }
                if bytes == body(bytes.len()) =>
            {
                bytes.len()
            }
            _ => panic!("a message is not as it was sent"),
        };
        received
            .into_iter()
            .filter_map(|(sender, bytes)| assembly.take(sender, bytes))
            .map(size)
            .collect()
    }

    #[test]
    fn a_message_of_any_size_arrives_in_short_pieces() {
        for size in (PIECE_BYTES - 8..PIECE_BYTES)
            .chain(2 * PIECE_BYTES - 8..2 * PIECE_BYTES)
            .chain([0, 100_000])
        {
            let sent = pieces(size);
            assert!(sent.iter().all(|piece| piece.len() <= PIECE_BYTES + 40));
            assert_eq!(receive(sent.iter().map(|piece| ("a", piece))), [size]);
        }
    }

    #[test]
    fn pieces_of_different_messages_are_never_joined() {
        let (old, new) = (pieces(9000), pieces(9001));
        let from_one = |order: &[&Vec<u8>]| receive(order.iter().map(|piece| ("a", *piece)));
        assert_eq!(from_one(&[&old[0], &old[1], &new[0], &old[2], &new[1], &new[2]]), [9001]);
        assert_eq!(from_one(&[&new[0], &old[0], &old[1], &new[1], &old[2], &new[2]]), [9001]);
        assert!(from_one(&[&old[0], &old[2], &new[1], &new[2]]).is_empty());
        assert_eq!(
            receive(old.iter().zip(&new).flat_map(|(old, new)| [("a", old), ("b", new)])),
            [9000, 9001]
        );
    }
}
