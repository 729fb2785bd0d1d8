//! Starts this command again as a peer, and talks to it.

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

/// One end of a two-way pipe that carries a line of JSON for each message.
pub struct Channel(RefCell<BufReader<UnixStream>>);

impl Channel {
    pub fn new(stream: UnixStream) -> Self {
        Self(RefCell::new(BufReader::new(stream)))
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        // As an `io::Error`, a broken pipe would pass for a closed standard output.
        let sent = self.0.borrow_mut().get_mut().write_all(line.as_bytes());
        sent.map_err(|error| anyhow!("the other process has ended: {error}"))
    }

    /// `None` once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let mut line = String::new();
        let size = self.0.borrow_mut().read_line(&mut line);
        if size.context("could not read from the other process")? == 0 {
            return Ok(None);
        }
        Ok(Some(serde_json::from_str(&line)?))
    }

    pub fn ask<T: DeserializeOwned>(&self, message: &impl Serialize) -> Result<T> {
        self.send(message)?;
        let answer: Result<T, String> = self.receive()?.context("the peer process has ended")?;
        answer.map_err(|reason| anyhow!("in the peer process: {reason}"))
    }

    pub fn answer(&self, value: impl Serialize) -> Result<()> {
        self.send(&Ok::<_, String>(value))
    }
}

/// The process is killed when this is dropped, or when the thread that started it ends.
pub struct PeerProcess {
    child: Child,
    pub channel: Channel,
}

impl PeerProcess {
    pub fn start() -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let child = Command::new(std::env::current_exe()?)
            .arg("bench-peer")
            .stdin(OwnedFd::from(theirs))
            .stdout(io::stderr())
            .spawn()
            .context("could not start the peer process")?;
        Ok(Self { child, channel: Channel::new(ours) })
    }
}

impl Drop for PeerProcess {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
