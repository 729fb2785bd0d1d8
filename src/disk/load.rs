//! How much each priority has at the device.
//!
//! Its queue is kept deep but short in bytes, which bounds what a newcomer waits behind. A priority
//! only trickles while a higher one has anything in flight.

use super::batch::Op;
use super::limits::{BYTES_IN_FLIGHT, DEPTH};
use crate::sync::Priority;

#[derive(Default)]
pub struct Load([(usize, u64); 3]);

impl Load {
    pub fn has_room(&self, priority: Priority) -> bool {
        let outranked = self.0[..priority as usize].iter().any(|(ops, _)| *ops > 0);
        let (ops, bytes) = self.0[priority as usize];
        ops < if outranked { 1 } else { DEPTH } && bytes < BYTES_IN_FLIGHT
    }

    pub(super) fn add(&mut self, priority: Priority, op: &Op) {
        let (ops, bytes) = &mut self.0[priority as usize];
        (*ops, *bytes) = (*ops + 1, *bytes + op.size);
    }

    pub(super) fn remove(&mut self, priority: Priority, op: &Op) {
        let (ops, bytes) = &mut self.0[priority as usize];
        (*ops, *bytes) = (*ops - 1, *bytes - op.size);
    }
}
