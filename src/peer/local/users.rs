//! Tells whether the process at the other end of a socket is the same user's.

use crate::error::{Result, bail};
use crate::sys::credentials::{Credentials, current_user, may_signal};
use std::fs;

pub struct Users {
    /// Ours at the start. The host may have changed to another since.
    first: u32,
    /// In a user namespace, the id that every user from outside it seems to have.
    outsiders: Option<u32>,
}

impl Users {
    pub fn new() -> Self {
        const NOBODY: u32 = 65534;
        let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
        let maps_everyone = map.split_whitespace().eq(["0", "0", "4294967295"]);
        let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").unwrap_or_default();
        let outsiders = (!maps_everyone).then(|| overflow.trim().parse().unwrap_or(NOBODY));
        Self { first: current_user(), outsiders }
    }

    pub fn admit(&self, Credentials { process, user }: Credentials) -> Result<()> {
        let is_ours = user == self.first || user == current_user();
        let is_certain = Some(user) != self.outsiders || may_signal(process);
        if !(is_ours && is_certain || process as u32 == std::process::id()) {
            bail!(
                Peer,
                "it is another user's: it runs as user {user}, and this process as {}; peers of two \
                 users must both set nixl.devices to \"lo\", which lets in every user of the machine",
                current_user()
            );
        }
        Ok(())
    }
}
