//! A message of the user's own bytes.

use crate::error::{Result, bail};
use serde::{Deserialize, Serialize};

/// For one notification's bytes and digests together.
pub const MAX_NOTIFICATION_BYTES: usize = 16 << 20;
const DIGEST_BYTES: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Notification {
    /// The sender's.
    pub worker_id: u64,
    pub bytes: Vec<u8>,
    pub digests: Vec<[u8; DIGEST_BYTES]>,
}

impl Notification {
    pub fn check_size(bytes: usize, digests: usize) -> Result<()> {
        if bytes.saturating_add(digests * DIGEST_BYTES) > MAX_NOTIFICATION_BYTES {
            bail!(
                OutOfRange,
                "the notification has {bytes} bytes and {digests} digests, but the limit is {MAX_NOTIFICATION_BYTES} bytes in all"
            );
        }
        Ok(())
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + self.digests.len() * DIGEST_BYTES
    }
}
