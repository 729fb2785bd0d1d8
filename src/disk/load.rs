//! How much each priority has at the device.
//!
//! Each may have many ops in flight but few bytes, which bounds what a new request waits behind. While
//! a higher priority has anything in flight, a lower one may have only one op.

use super::batch::Op;
use super::limits::{BYTES_IN_FLIGHT, DEPTH};
use crate::sync::Priority;

/// By priority, the highest first.
#[derive(Default)]
pub struct Load([AtDevice; 3]);

#[derive(Default)]
struct AtDevice {
    ops: usize,
    bytes: u64,
}

impl Load {
    pub fn has_room(&self, priority: Priority) -> bool {
        let is_outranked = self.0[..priority as usize].iter().any(|higher| higher.ops > 0);
        let most_ops = if is_outranked { 1 } else { DEPTH };
        let own = &self.0[priority as usize];
        own.ops < most_ops && own.bytes < BYTES_IN_FLIGHT
    }

    pub(super) fn add(&mut self, priority: Priority, op: &Op) {
        let own = &mut self.0[priority as usize];
        own.ops += 1;
        own.bytes += op.size;
    }

    pub(super) fn remove(&mut self, priority: Priority, op: &Op) {
        let own = &mut self.0[priority as usize];
        own.ops -= 1;
        own.bytes -= op.size;
    }
}
