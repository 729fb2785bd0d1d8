//! The transport between peers of one user on one machine, which opens no network port.
//!
//! Each pair has a Unix socket of its own, so a peer that dies or stops at any moment disturbs no other.
//! Bytes are written straight into the other process where the kernel allows that, and otherwise follow
//! the messages through the socket. There is no thread: work advances only while someone polls.

mod connection;
mod socket;
mod users;

use super::nixl::{Run, Space};
use crate::error::{Error, Result, bail};
use connection::Connection;
use parking_lot::Mutex;
use socket::Socket;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use users::Users;

/// A socket holds less than a chunk, so `receive` stays this long for bytes that keep moving.
const STREAMING_TURN: Duration = Duration::from_millis(2);
const MOST_ACCEPTS: usize = 16;

/// The names of this process's agents.
static AGENTS_HERE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// The memory that peers may write through a socket.
#[derive(Default)]
struct Ranges(Mutex<HashMap<Space, Range<u64>>>);

impl Ranges {
    fn contains(&self, space: Space, part: &Range<u64>) -> bool {
        let within = |whole: &Range<u64>| whole.start <= part.start && part.end <= whole.end;
        part.start <= part.end && self.0.lock().get(&space).is_some_and(within)
    }
}

pub struct Registration {
    ranges: Arc<Ranges>,
    space: Space,
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.ranges.0.lock().remove(&self.space);
    }
}

/// A write. Dropping it does not stop it, but `Agent::forget` does.
pub struct PendingIo {
    number: u64,
    /// How many of its connection's writes have landed.
    landed: Arc<AtomicU64>,
}

impl PendingIo {
    fn landed() -> Self {
        Self { number: 0, landed: Arc::default() }
    }

    pub fn has_ended(&self) -> bool {
        self.landed.load(Ordering::Relaxed) >= self.number
    }
}

#[derive(Default)]
struct Connections {
    /// By a number that is never used again.
    open: BTreeMap<u64, Connection>,
    /// The one that we send on, by agent. Two agents that connect at the same moment have a second.
    chosen: HashMap<String, u64>,
    made: u64,
    /// A connection waits at the listener for a descriptor, so that stays ready.
    cannot_accept: bool,
}

impl Connections {
    fn add(&mut self, connection: Connection) -> u64 {
        self.made += 1;
        self.open.insert(self.made, connection);
        self.made
    }

    fn with<T>(
        &mut self,
        name: &str,
        step: impl FnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        match self.chosen.get(name).and_then(|number| self.open.get_mut(number)) {
            Some(connection) => step(connection),
            None => bail!(Peer, "its connection has closed"),
        }
    }
}

pub struct Agent {
    name: String,
    listener: Socket,
    users: Users,
    ranges: Arc<Ranges>,
    connections: Mutex<Connections>,
}

impl Agent {
    /// The name is unique, and is also the socket's address.
    pub fn start(name: String) -> Result<Self> {
        let users = Users::new();
        let listener = Socket::listen(&name).map_err(|error| {
            Error::System(format!("could not make a Unix socket for peers: {error}"))
        })?;
        AGENTS_HERE.lock().insert(name.clone());
        Ok(Self { name, listener, users, ranges: Arc::default(), connections: Mutex::default() })
    }

    /// No two ranges have the same space.
    pub fn register(&self, space: Space, range: Range<u64>) -> Registration {
        self.ranges.0.lock().insert(space, range);
        Registration { ranges: self.ranges.clone(), space }
    }

    /// The process at the other end, if it is this one or its user's.
    fn admit(&self, socket: &Socket) -> Result<libc::pid_t> {
        let other = socket
            .other_end()
            .map_err(|error| Error::System(format!("could not tell who a peer is: {error}")))?;
        self.users.admit(other).map(|()| other.pid)
    }

    /// Uses the connection that the other agent has made, or else makes one.
    pub fn connect(&self, other: &str) -> Result<()> {
        let mut connections = self.connections.lock();
        let existing =
            connections.open.iter().find(|(_, open)| open.name.as_deref() == Some(other));
        let number = match existing {
            Some((number, _)) => *number,
            None => {
                let socket = Socket::connect(other).map_err(|error| match error.kind() {
                    ErrorKind::ConnectionRefused => Error::Peer(
                        "it has ended, or is on another machine or in another network namespace; to \
                         reach a peer there, set nixl.devices on both sides"
                            .into(),
                    ),
                    _ => Error::System(format!("could not connect: {error}")),
                })?;
                let process = self.admit(&socket)?;
                connections.add(Connection::made(socket, process, &self.name, other))
            }
        };
        connections.chosen.insert(other.to_owned(), number);
        Ok(())
    }

    pub fn forget(&self, other: &str) {
        let mut connections = self.connections.lock();
        connections.chosen.remove(other);
        connections.open.retain(|_, open| open.name.as_deref() != Some(other));
    }

    /// Fails once `receive` has seen the connection end.
    pub fn send(&self, other: &str, message: &[u8]) -> Result<()> {
        self.connections.lock().with(other, |connection| connection.send(message))
    }

    /// Writes the runs' other ends in that agent. It can take as long as the copy does.
    ///
    /// # Safety
    /// The runs are host memory, and their other ends were lent for this write. Their local ends stay
    /// valid until the flight has landed, or the other agent is forgotten, or this one is dropped.
    pub unsafe fn write(&self, runs: &[Run], other: &str) -> Result<PendingIo> {
        // SAFETY: the caller's contract is this call's.
        self.connections.lock().with(other, |connection| unsafe { connection.write(runs) })
    }

    /// The messages that have arrived, with their senders. This also moves the bytes of writes.
    pub fn receive(&self) -> Vec<(String, Vec<u8>)> {
        let mut connections = self.connections.lock();
        let mut messages = Vec::new();
        let began = Instant::now();
        let mut timeout = Duration::ZERO;
        while self.take_turn(&mut connections, timeout, &mut messages)
            && messages.is_empty()
            && began.elapsed() < STREAMING_TURN
        {
            timeout = Duration::from_millis(1);
        }
        messages
    }

    /// False while it has to try again by itself.
    pub fn can_wake(&self) -> bool {
        !self.connections.lock().cannot_accept
    }

    /// Sleeps until one's `receive` has something to do, `alarm` is readable, or the time has passed.
    /// Returns whether `alarm` is.
    pub fn sleep(agents: &[&Self], alarm: RawFd, timeout: Option<Duration>) -> bool {
        let mut watches: Vec<_> =
            agents.iter().flat_map(|agent| agent.watches(&agent.connections.lock())).collect();
        watches.push(libc::pollfd { fd: alarm, events: libc::POLLIN, revents: 0 });
        socket::poll(&mut watches, timeout);
        watches.last().is_some_and(|alarm| alarm.revents != 0)
    }

    /// Each connection, and then the listener.
    fn watches(&self, connections: &Connections) -> Vec<libc::pollfd> {
        let listener = libc::pollfd { fd: self.listener.fd(), events: libc::POLLIN, revents: 0 };
        connections.open.values().map(Connection::watch).chain([listener]).collect()
    }

    /// Serves each socket that is ready within that time. Returns whether one has more bytes to move.
    fn take_turn(
        &self,
        connections: &mut Connections,
        timeout: Duration,
        messages: &mut Vec<(String, Vec<u8>)>,
    ) -> bool {
        let mut watches = self.watches(connections);
        socket::poll(&mut watches, Some(timeout));
        let mut ready = watches.iter().map(|watch| watch.revents != 0);
        let mut streaming = false;
        connections.open.retain(|_, connection| {
            if ready.next() == Some(false) {
                return true;
            }
            let Ok(received) = connection.receive(&self.ranges) else { return false };
            let sender = connection.name.clone().unwrap_or_default();
            messages.extend(received.into_iter().map(|message| (sender.clone(), message)));
            let flushed = connection.flush();
            streaming |= connection.is_streaming();
            flushed.is_ok()
        });
        connections.cannot_accept = ready.next() == Some(true) && self.accept(connections).is_err();
        streaming
    }

    /// One that finds no descriptor stays in the listener's queue until there is one.
    fn accept(&self, connections: &mut Connections) -> io::Result<()> {
        for _ in 0..MOST_ACCEPTS {
            let socket = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                socket => socket?,
            };
            if let Ok(process) = self.admit(&socket) {
                connections.add(Connection::accepted(socket, process));
            }
        }
        Ok(())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        AGENTS_HERE.lock().remove(&self.name);
    }
}
