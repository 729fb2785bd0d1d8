//! Starts this command again as a peer.

use super::channel::Channel;
use anyhow::{Context, Result};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};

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
