//! One socket between two agents, and the frames on it.
//!
//! A frame is its kind (1 byte), its body's size (4, little-endian) and the body. This is version 1,
//! which an agent's address names.

use super::registry::{AGENTS_HERE, WritableRanges};
use crate::error::{Error, Result, bail};
use crate::peer::transport::PostedWrite;
use crate::peer::wire::Region;
use crate::sys::nixl::Run;
use crate::sys::unix_socket::{
    self, MOST_RANGES, SharedWatch, UnixSocket, is_bad_address, may_work_later,
};
use std::collections::VecDeque;
use std::io::ErrorKind;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The first frame of the side that connects, with its agent's name.
const NAME: u8 = 0;
const MESSAGE: u8 = 1;
/// A list of `Region` in postcard's format. The bytes for them follow the frame.
const WRITE: u8 = 2;
/// The oldest `WRITE` that was not yet answered has arrived.
const WRITTEN: u8 = 3;
const HEADER_BYTES: usize = 5;
/// Reads in one turn, so that one peer cannot keep the others waiting.
const MOST_READS: usize = 64;

pub struct SocketWrite {
    /// Counts the writes through its socket, from 1. It is 0 for a write that went straight to the other process.
    number: u64,
    writes_ended: Arc<AtomicU64>,
}

impl PostedWrite for SocketWrite {
    fn has_ended(&self) -> Result<bool> {
        Ok(self.writes_ended.load(Ordering::Relaxed) >= self.number)
    }
}

/// Bytes that are still to be sent or received.
struct Piece {
    range: Range<u64>,
    /// What `range` lies in, unless that is a pool or a slot.
    _frame: Vec<u8>,
}

/// Takes `count` bytes off the front.
fn advance(pieces: &mut VecDeque<Piece>, mut count: u64) {
    while let Some(Piece { range, .. }) = pieces.front_mut() {
        let taken = count.min(range.end - range.start);
        range.start += taken;
        count -= taken;
        if !range.is_empty() {
            return;
        }
        pieces.pop_front();
    }
}

fn ranges(pieces: &VecDeque<Piece>) -> impl Iterator<Item = Range<u64>> {
    pieces.iter().map(|piece| piece.range.clone())
}

fn addresses(bytes: &mut [u8]) -> Range<u64> {
    let Range { start, end } = bytes.as_mut_ptr_range();
    start as u64..end as u64
}

pub struct FramedSocket {
    pub socket: Arc<UnixSocket>,
    /// The other agent's, once it is known.
    pub name: Option<String>,
    /// The other process, unless the kernel does not let us write its memory.
    process: Option<i32>,
    outgoing: VecDeque<Piece>,
    /// The frame that is arriving, of which `filled` bytes have.
    frame: Vec<u8>,
    filled: usize,
    /// Where the bytes of the current `WRITE` go.
    incoming: VecDeque<Piece>,
    writes_sent: u64,
    writes_ended: Arc<AtomicU64>,
}

impl FramedSocket {
    pub fn accepted(socket: UnixSocket, process: i32) -> Self {
        Self {
            socket: Arc::new(socket),
            name: None,
            process: (process != 0).then_some(process),
            outgoing: VecDeque::new(),
            frame: vec![0; HEADER_BYTES],
            filled: 0,
            incoming: VecDeque::new(),
            writes_sent: 0,
            writes_ended: Arc::default(),
        }
    }

    pub fn connected(socket: UnixSocket, process: i32, ours: &str, theirs: &str) -> Self {
        let mut connection = Self::accepted(socket, process);
        connection.name = Some(theirs.to_owned());
        connection.queue(NAME, ours.as_bytes());
        connection
    }

    pub fn watch(&self) -> SharedWatch {
        SharedWatch { socket: self.socket.clone(), for_writing: !self.outgoing.is_empty() }
    }

    /// Whether bytes wait for the other side's next turn.
    pub fn is_streaming(&self) -> bool {
        !self.outgoing.is_empty() || !self.incoming.is_empty()
    }

    fn queue(&mut self, kind: u8, body: &[u8]) {
        let mut frame = [&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat();
        self.outgoing.push_back(Piece { range: addresses(&mut frame), _frame: frame });
    }

    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.queue(MESSAGE, message);
        self.flush()
    }

    /// # Safety
    /// As `Transport::write`, and the runs are host memory.
    pub unsafe fn write(&mut self, runs: &[Run]) -> Result<SocketWrite> {
        // SAFETY: the caller's contract is this call's.
        if runs.chunks(MOST_RANGES).all(|runs| unsafe { self.write_directly(runs) }) {
            return Ok(SocketWrite { number: 0, writes_ended: self.writes_ended.clone() });
        }
        let target = |run: &Run| Region { space: run.other.0.into(), range: other_end(run) };
        let targets = postcard::to_stdvec(&runs.iter().map(target).collect::<Vec<_>>());
        self.queue(WRITE, &targets.map_err(|error| Error::Internal(error.to_string()))?);
        let source = |run| Piece { range: local_end(run), _frame: Vec::new() };
        self.outgoing.extend(runs.iter().map(source));
        self.writes_sent += 1;
        Ok(SocketWrite { number: self.writes_sent, writes_ended: self.writes_ended.clone() })
    }

    /// Returns whether all of it was written.
    ///
    /// # Safety
    /// As `Transport::write`, and the runs are host memory.
    unsafe fn write_directly(&mut self, runs: &[Run]) -> bool {
        // Once the socket is closed, nothing is lent any more, and the id may be another process's.
        let Some(process) = self.process.filter(|_| !self.socket.is_closed()) else { return false };
        // Some releases of gVisor name the caller as the other end of every socket.
        let is_here = |name: &String| AGENTS_HERE.lock().contains(name);
        if process as u32 == std::process::id() && !self.name.as_ref().is_some_and(is_here) {
            return false;
        }
        let from = runs.iter().map(local_end);
        let to = runs.iter().map(other_end);
        // SAFETY: the caller vouches for the runs.
        match unsafe { unix_socket::write_process(process, from, to) } {
            Ok(count) => count as u64 == runs.iter().map(|run| run.size).sum::<u64>(),
            // The kernel cannot pin this memory, but may be able to pin the next.
            Err(error) if is_bad_address(&error) => false,
            Err(_) => {
                self.process = None;
                false
            }
        }
    }

    /// Sends what the socket has room for. A kernel that is short of memory must not end the connection,
    /// since the other side may be writing what it was lent.
    pub fn flush(&mut self) -> Result<()> {
        while !self.outgoing.is_empty() {
            match self.socket.send(ranges(&self.outgoing)) {
                Ok(count) => advance(&mut self.outgoing, count as u64),
                Err(error) if may_work_later(&error) => break,
                Err(error) => match error.kind() {
                    // What it said before it closed still counts, so only `receive` reports the end.
                    ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => self.outgoing.clear(),
                    _ => bail!(Peer, "could not send to it: {error}"),
                },
            }
        }
        Ok(())
    }

    /// Takes what has arrived: messages, and writes into `registered`. The connection's end is reported
    /// only by a call that has no message, so that those can be answered without an error.
    pub fn receive(&mut self, registered: &WritableRanges) -> Result<Vec<Vec<u8>>> {
        let mut messages = Vec::new();
        for _ in 0..MOST_READS {
            let rest = addresses(&mut self.frame[self.filled..]);
            // SAFETY: one is our buffer. The others are registered, and were lent for this write.
            let read = unsafe {
                if self.incoming.is_empty() {
                    self.socket.receive([rest].into_iter())
                } else {
                    self.socket.receive(ranges(&self.incoming))
                }
            };
            match read {
                Ok(count @ 1..) if self.incoming.is_empty() => {
                    self.filled += count;
                    messages.extend(self.take_frame(registered)?);
                }
                Ok(count @ 1..) => self.note_arrived(count as u64),
                Err(error) if may_work_later(&error) => break,
                _ if !messages.is_empty() => break,
                _ => bail!(Peer, "its connection has closed"),
            }
        }
        Ok(messages)
    }

    fn note_arrived(&mut self, count: u64) {
        advance(&mut self.incoming, count);
        if self.incoming.is_empty() {
            self.queue(WRITTEN, &[]);
        }
    }

    /// Acts on the frame if it is whole, and returns it if it is a message.
    fn take_frame(&mut self, registered: &WritableRanges) -> Result<Option<Vec<u8>>> {
        let Some(&[kind, ref size @ ..]) = self.frame[..self.filled].first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let whole = HEADER_BYTES + u32::from_le_bytes(*size) as usize;
        if self.filled < whole {
            self.frame.resize(whole, 0);
            return Ok(None);
        }
        let body = self.frame.split_off(HEADER_BYTES);
        self.frame.shrink_to_fit();
        self.filled = 0;
        match (kind, &self.name) {
            (NAME, None) => self.name = String::from_utf8(body).ok(),
            (MESSAGE, Some(_)) => return Ok(Some(body)),
            (WRITE, Some(_)) => self.expect(&body, registered)?,
            (WRITTEN, Some(_)) => _ = self.writes_ended.fetch_add(1, Ordering::Relaxed),
            _ => bail!(Peer, "it sent a frame of kind {kind} out of turn"),
        }
        Ok(None)
    }

    fn expect(&mut self, body: &[u8], registered: &WritableRanges) -> Result<()> {
        let targets: Vec<Region> = postcard::from_bytes(body)
            .map_err(|error| Error::Peer(format!("it sent a damaged write: {error}")))?;
        for Region { space, range } in targets {
            if !registered.contains(space.into(), &range) {
                bail!(Peer, "it would write {range:#x?}, which is not registered");
            }
            self.incoming.push_back(Piece { range, _frame: Vec::new() });
        }
        self.note_arrived(0);
        Ok(())
    }
}

fn local_end(run: &Run) -> Range<u64> {
    run.local.1..run.local.1 + run.size
}

fn other_end(run: &Run) -> Range<u64> {
    run.other.1..run.other.1 + run.size
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nixl;
    use crate::sys::nixl::Space;
    use crate::sys::socket_place::SocketPlace;
    use crate::sys::unix_socket::{Kind, Listener};
    use std::io::{Read, Write};
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixListener};

    #[test]
    fn frames_are_as_version_1_has_them_and_write_only_what_is_registered() {
        let name = crate::sys::nixl::unique_name().unwrap();
        let address = SocketAddr::from_abstract_name(&name).unwrap();
        let listener = UnixListener::bind_addr(&address).unwrap();
        let mut ours = FramedSocket::connected(
            UnixSocket::connect(&SocketPlace::Abstract, &name, Kind::Bytes).unwrap(),
            0,
            "a",
            "b",
        );
        let mut theirs = listener.accept().unwrap().0;

        let mut source = *b"xy";
        let local = (Space::Host(1), addresses(&mut source).start);
        // SAFETY: the source outlives the connection, and no process is written directly.
        let posted = unsafe { ours.write(&[Run { local, other: (Space::Host(7), 9), size: 2 }]) };
        let posted = posted.unwrap();
        ours.send(b"hi").unwrap();
        let write = b"\x02\x05\0\0\0\x01\0\x07\x09\x0bxy";
        let expected = [&b"\0\x01\0\0\0a"[..], write, b"\x01\x02\0\0\0hi"].concat();
        let mut sent = vec![0; expected.len()];
        theirs.read_exact(&mut sent).unwrap();
        assert_eq!(sent, expected);

        let registered = Arc::<WritableRanges>::default();
        let _guard = registered.add(&nixl::Region { space: Space::Host(7), range: 9..10 });
        assert!(!posted.has_ended().unwrap());
        theirs.write_all(b"\x03\0\0\0\0\x01\x02\0\0\0ho").unwrap();
        assert_eq!(ours.receive(&registered).unwrap(), [b"ho"]);
        assert!(posted.has_ended().unwrap());

        theirs.write_all(write).unwrap();
        assert!(ours.receive(&registered).unwrap_err().to_string().contains("not registered"));
    }

    #[test]
    fn this_process_is_written_only_for_an_agent_of_its_own() {
        let name = crate::sys::nixl::unique_name().unwrap();
        let _listener = Listener::new(&Arc::default(), name.clone(), Kind::Bytes).unwrap();
        let socket = UnixSocket::connect(&SocketPlace::Abstract, &name, Kind::Bytes).unwrap();
        let mut ours = FramedSocket::connected(socket, std::process::id() as i32, "a", &name);

        let mut source = *b"xy";
        let mut bystander = [0; 2];
        let local = (Space::Host(1), addresses(&mut source).start);
        let other = (Space::Host(2), addresses(&mut bystander).start);
        // SAFETY: both ends may be written, and the connection is never flushed.
        let posted = unsafe { ours.write(&[Run { local, other, size: 2 }]) }.unwrap();
        assert!(!posted.has_ended().unwrap());
        assert_eq!(bystander, [0; 2]);
    }
}
