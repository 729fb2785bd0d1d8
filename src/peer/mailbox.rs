//! How other threads hand work to the peers' thread, and how that one sleeps between jobs.

use super::engine::PeerThread;
use crate::error::Result;
use crate::sys::event_fd::EventFd;
use crate::sys::local::Agent;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

type Command = Box<dyn FnOnce(&mut PeerThread) + Send>;

/// Wakes a thread that sleeps on sockets.
struct Alarm {
    notice: EventFd,
    sleeping: AtomicBool,
}

/// Runs closures on the engine's thread. Once that has ended they are dropped.
#[derive(Clone)]
pub struct Mailbox {
    commands: mpsc::Sender<Command>,
    /// Its descriptor closes with the engine, though a request may keep its mailbox for ever.
    alarm: Weak<Alarm>,
}

pub struct Commands {
    commands: mpsc::Receiver<Command>,
    alarm: Arc<Alarm>,
}

pub fn open() -> Result<(Mailbox, Commands)> {
    let (sender, receiver) = mpsc::channel();
    let alarm = Arc::new(Alarm { notice: EventFd::new()?, sleeping: AtomicBool::new(false) });
    let mailbox = Mailbox { commands: sender, alarm: Arc::downgrade(&alarm) };
    Ok((mailbox, Commands { commands: receiver, alarm }))
}

impl Mailbox {
    pub fn send(&self, command: impl FnOnce(&mut PeerThread) + Send + 'static) {
        let _ = self.commands.send(Box::new(command));
        // With the fence in `sleep_on`: either that sees the command, or this sees that it sleeps.
        fence(Ordering::SeqCst);
        if let Some(alarm) = self.alarm.upgrade()
            && alarm.sleeping.swap(false, Ordering::Relaxed)
        {
            alarm.notice.raise();
        }
    }
}

impl Commands {
    pub fn take(&self) -> Option<Command> {
        self.commands.try_recv().ok()
    }

    pub fn wait(&self, timeout: Duration) -> Option<Command> {
        self.commands.recv_timeout(timeout).ok()
    }

    /// As `wait`, but the agents wake it too. `None` has no time limit.
    pub fn sleep_on(&self, agents: &[&Agent], timeout: Option<Duration>) -> Option<Command> {
        let Alarm { notice, sleeping } = &*self.alarm;
        sleeping.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let command = self.take();
        if command.is_none() && Agent::sleep(agents, notice.fd(), timeout) {
            notice.lower();
        }
        sleeping.store(false, Ordering::Relaxed);
        command.or_else(|| self.take())
    }
}
