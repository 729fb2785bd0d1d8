//! Tells whether the process at the other end of a socket is the same user's.

use crate::error::{Result, bail};
use std::fs;

pub struct Users {
    /// Ours at the start. The host may have changed to another since.
    first: libc::uid_t,
    /// In a user namespace, the id that every user from outside it seems to have.
    outsiders: Option<libc::uid_t>,
}

fn current() -> libc::uid_t {
    // SAFETY: `geteuid` has no preconditions.
    unsafe { libc::geteuid() }
}

/// The kernel decides this by the real users, whatever a namespace shows.
fn may_signal(process: libc::pid_t) -> bool {
    // SAFETY: signal 0 is never sent.
    process > 0 && unsafe { libc::kill(process, 0) } == 0
}

impl Users {
    pub fn new() -> Self {
        const NOBODY: libc::uid_t = 65534;
        let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let maps_everyone = map.split_whitespace().eq(["0", "0", "4294967295"]);
        let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
        let outsiders = (!maps_everyone).then(|| overflow.trim().parse().unwrap_or(NOBODY));
        Self { first: current(), outsiders }
    }

    pub fn admit(&self, libc::ucred { pid, uid, .. }: libc::ucred) -> Result<()> {
        let is_ours = uid == self.first || uid == current();
        let is_certain = Some(uid) != self.outsiders || may_signal(pid);
        if !(is_ours && is_certain || pid as u32 == std::process::id()) {
            bail!(
                Peer,
                "it is another user's: it runs as user {uid}, and this process as {}; peers of two \
                 users must both set nixl.devices to \"lo\", which lets in every user of the machine",
                current()
            );
        }
        Ok(())
    }
}
