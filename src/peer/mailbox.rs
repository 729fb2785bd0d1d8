//! How other threads hand work to the driver, and how the driver sleeps between jobs.

use super::protocol::{Event, Exchange};
use super::resources::Real;
use super::slots::ServedGpu;
use crate::error::Result;
use crate::memory::{Pool, Reach};
use crate::sys::event_fd::EventFd;
use crate::sys::unix_socket::{self, SharedWatch, Watch};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

pub enum Command {
    Submit(Exchange<Real>),
    Export {
        pool: Arc<Pool>,
        gpu: Option<Arc<ServedGpu>>,
        reply: mpsc::Sender<Result<Reach>>,
    },
    /// Another thread has done its part of an action.
    Continue(ConnectionId, Event<Real>),
    /// A request with a peer has been cancelled.
    NoteCancel,
    Close,
}

#[derive(Clone)]
pub struct ConnectionId {
    /// The other agent's name.
    pub other: String,
    /// Tells it from a later connection with the same agent.
    pub serial: u64,
}

/// Brings an event to a connection's machine from any thread. If the connection has ended, the event
/// is dropped, which fails its exchange or releases its chunk.
pub struct Continuation {
    pub mailbox: Mailbox,
    pub connection: ConnectionId,
}

impl Continuation {
    pub fn send(self, event: Event<Real>) {
        self.mailbox.send(Command::Continue(self.connection, event));
    }
}

/// Wakes a driver that sleeps on sockets.
struct Waker {
    event_fd: EventFd,
    is_sleeping: AtomicBool,
}

/// The duty to wake the driver.
pub struct WakeOnDrop(Arc<Waker>);

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.event_fd.raise();
    }
}

/// Once the driver has ended, commands are dropped.
#[derive(Clone)]
pub struct Mailbox {
    commands: mpsc::Sender<Command>,
    /// Its descriptor closes with the driver, though a request may keep its mailbox for ever.
    waker: Weak<Waker>,
}

/// The driver's end of the mailbox.
pub struct Commands {
    commands: mpsc::Receiver<Command>,
    waker: Arc<Waker>,
}

pub fn open() -> Result<(Mailbox, Commands)> {
    let (sender, receiver) = mpsc::channel();
    let waker = Arc::new(Waker { event_fd: EventFd::new()?, is_sleeping: AtomicBool::new(false) });
    let mailbox = Mailbox { commands: sender, waker: Arc::downgrade(&waker) };
    Ok((mailbox, Commands { commands: receiver, waker }))
}

impl Mailbox {
    pub fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        // With the fence in `sleep_on`: either that sees the command, or this sees that it sleeps.
        fence(Ordering::SeqCst);
        drop(self.take_waker());
    }

    /// Present for the first who asks while the driver sleeps on sockets.
    pub fn take_waker(&self) -> Option<WakeOnDrop> {
        let waker = self.waker.upgrade()?;
        waker.is_sleeping.swap(false, Ordering::Relaxed).then(|| WakeOnDrop(waker))
    }
}

impl Commands {
    pub fn take(&self) -> Option<Command> {
        self.commands.try_recv().ok()
    }

    pub fn wait(&self, timeout: Duration) -> Option<Command> {
        self.commands.recv_timeout(timeout).ok()
    }

    /// As `wait`, but the watches end the sleep too. `None` has no time limit. `around` must call its argument, which
    /// does the sleeping. By then every command has been taken whose sender does not get to wake the driver.
    pub fn sleep_on(
        &self,
        watches: &[SharedWatch],
        timeout: Option<Duration>,
        around: impl FnOnce(&dyn Fn()),
    ) -> Option<Command> {
        let Waker { event_fd, is_sleeping } = &*self.waker;
        is_sleeping.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let command = self.take();
        if command.is_none() {
            around(&|| {
                let watches = watches.iter().map(SharedWatch::watch);
                let watches = watches.chain([Watch::readable(event_fd.as_fd())]).collect();
                if unix_socket::poll(watches, timeout).last() == Some(&true) {
                    event_fd.lower();
                }
            });
        }
        is_sleeping.store(false, Ordering::Relaxed);
        command.or_else(|| self.take())
    }
}
