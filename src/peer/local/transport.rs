//! One agent's listener and sockets.

use super::framed_socket::FramedSocket;
use super::registry::{AGENTS_HERE, WritableRanges};
use super::users::Users;
use crate::error::{Error, Result};
use crate::nixl::Region;
use crate::peer::transport::{PostedWrite, Received, Registration, Transport};
use crate::peer::wire::Address;
use crate::sys::nixl::{Run, Space};
use crate::sys::socket_place::SocketPlace;
use crate::sys::unix_socket::{self, Kind, Listener, SharedWatch, UnixSocket};
use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A socket holds less than a chunk, so `receive` stays this long for bytes that keep moving.
const STREAMING_TURN: Duration = Duration::from_millis(2);
const MOST_ACCEPTS: usize = 16;

pub struct LocalTransport {
    name: String,
    place: Arc<SocketPlace>,
    listener: Listener,
    users: Users,
    writable: Arc<WritableRanges>,
    /// By a number that is never used again.
    sockets: BTreeMap<u64, FramedSocket>,
    /// The socket that we send on, by agent. Two agents that connect at the same moment have a second.
    chosen: HashMap<String, u64>,
    last_number: u64,
    /// A connection waits at the listener for a descriptor, so the listener stays ready.
    cannot_accept: bool,
}

impl LocalTransport {
    /// The name is unique, and is also the listener's address.
    pub fn start(place: &Arc<SocketPlace>, name: String) -> Result<Self> {
        let users = Users::new();
        Listener::remove_abandoned(place, "kvlift-");
        let listener = Listener::new(place, name.clone(), Kind::Bytes).map_err(|error| {
            Error::System(format!("could not make a Unix socket for peers: {error}"))
        })?;
        AGENTS_HERE.lock().insert(name.clone());
        Ok(Self {
            name,
            place: place.clone(),
            listener,
            users,
            writable: Arc::default(),
            sockets: BTreeMap::new(),
            chosen: HashMap::new(),
            last_number: 0,
            cannot_accept: false,
        })
    }

    fn add(&mut self, socket: FramedSocket) -> u64 {
        self.last_number += 1;
        self.sockets.insert(self.last_number, socket);
        self.last_number
    }

    /// Fails once `receive` has seen the connection end.
    fn socket_to(&mut self, other: &str) -> Result<&mut FramedSocket> {
        let socket = self.chosen.get(other).and_then(|number| self.sockets.get_mut(number));
        socket.ok_or_else(|| Error::Peer("its connection has closed".into()))
    }

    /// The process at the other end, if it is this one or its user's.
    fn admit(&self, socket: &UnixSocket) -> Result<i32> {
        let other = socket
            .other_end()
            .map_err(|error| Error::System(format!("could not tell who a peer is: {error}")))?;
        self.users.admit(other)?;
        Ok(other.process)
    }

    fn open_socket(&self, other: &str) -> Result<FramedSocket> {
        let socket = UnixSocket::connect(&self.place, other, Kind::Bytes).map_err(|error| {
            match error.kind() {
                ErrorKind::ConnectionRefused | ErrorKind::NotFound => Error::Peer(
                    "it has ended, or is on another machine or in another network namespace; to \
                 reach a peer there, set nixl.devices on both sides, or on one machine give both \
                 the same local_peers.folder"
                        .into(),
                ),
                _ => Error::System(format!("could not connect: {error}")),
            }
        })?;
        let process = self.admit(&socket)?;
        Ok(FramedSocket::connected(socket, process, &self.name, other))
    }

    /// Each socket, and then the listener.
    fn all_watches(&self) -> Vec<SharedWatch> {
        self.sockets
            .values()
            .map(FramedSocket::watch)
            .chain([self.listener.shared_watch()])
            .collect()
    }

    /// Serves each socket that is ready within that time. Returns whether one has more bytes to move.
    fn take_turn(&mut self, timeout: Duration, messages: &mut Vec<Received>) -> bool {
        let watches = self.all_watches();
        let mut ready =
            unix_socket::poll(watches.iter().map(SharedWatch::watch).collect(), Some(timeout))
                .into_iter();
        drop(watches);
        let mut is_streaming = false;
        self.sockets.retain(|_, socket| {
            if ready.next() == Some(false) {
                return true;
            }
            let Ok(received) = socket.receive(&self.writable) else { return false };
            for bytes in received {
                messages.push(Received { sender: socket.name.clone().unwrap_or_default(), bytes });
            }
            let flushed = socket.flush();
            is_streaming |= socket.is_streaming();
            flushed.is_ok()
        });
        self.cannot_accept = ready.next() == Some(true) && self.accept().is_err();
        is_streaming
    }

    /// A connection that finds no descriptor stays in the listener's queue until there is one.
    fn accept(&mut self) -> io::Result<()> {
        for _ in 0..MOST_ACCEPTS {
            let socket = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                socket => socket?,
            };
            if let Ok(process) = self.admit(&socket) {
                self.add(FramedSocket::accepted(socket, process));
            }
        }
        Ok(())
    }
}

impl Transport for LocalTransport {
    fn name(&self) -> &str {
        &self.name
    }

    fn address(&self) -> Result<Address> {
        Ok(Address::local())
    }

    fn register(&self, region: &Region) -> Result<Registration> {
        let guard = matches!(region.space, Space::Host(_)).then(|| self.writable.add(region));
        Ok(Registration { description: Vec::new(), _handles: vec![Box::new(guard)] })
    }

    /// Uses the socket that the other agent has connected, or else connects one.
    fn connect(&mut self, other: &str, _: &Address) -> Result<()> {
        let existing = self.sockets.iter().find(|(_, open)| open.name.as_deref() == Some(other));
        let number = match existing {
            Some((number, _)) => *number,
            None => self.add(self.open_socket(other)?),
        };
        self.chosen.insert(other.to_owned(), number);
        Ok(())
    }

    fn learn(&self, _: &str, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn is_connected(&self, other: &str) -> bool {
        self.chosen.get(other).is_some_and(|number| self.sockets.contains_key(number))
    }

    fn disconnect(&mut self, other: &str) {
        self.chosen.remove(other);
        self.sockets.retain(|_, open| open.name.as_deref() != Some(other));
    }

    fn keep_open(&self, other: &str) -> Vec<Arc<UnixSocket>> {
        let to_other = self.sockets.values().filter(|open| open.name.as_deref() == Some(other));
        to_other.map(|open| open.socket.clone()).collect()
    }

    fn send(&mut self, other: &str, message: &[u8]) -> Result<()> {
        self.socket_to(other)?.send(message)
    }

    unsafe fn write(&mut self, other: &str, runs: &[Run]) -> Result<Box<dyn PostedWrite>> {
        if !matches!((runs[0].local.0, runs[0].other.0), (Space::Host(_), Space::Host(_))) {
            return Err(Error::Unsupported("host memory is written only to host memory".into()));
        }
        let socket = self.socket_to(other)?;
        // SAFETY: the runs are host memory, and the caller vouches for the rest.
        Ok(Box::new(unsafe { socket.write(runs) }?))
    }

    fn receive(&mut self) -> Result<Vec<Received>> {
        let mut messages = Vec::new();
        let began = Instant::now();
        let mut timeout = Duration::ZERO;
        while self.take_turn(timeout, &mut messages)
            && messages.is_empty()
            && began.elapsed() < STREAMING_TURN
        {
            timeout = Duration::from_millis(1);
        }
        Ok(messages)
    }

    fn watches(&self) -> Option<Vec<SharedWatch>> {
        if self.cannot_accept { None } else { Some(self.all_watches()) }
    }
}

impl Drop for LocalTransport {
    fn drop(&mut self) {
        AGENTS_HERE.lock().remove(&self.name);
    }
}
