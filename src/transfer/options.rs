//! What a caller says about how an operation is to run.

use crate::plan::Preferences;
use crate::stream::Order;
use crate::sync::Priority;
use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Options {
    pub order: Order,
    pub priority: Priority,
    pub preferences: Preferences,
    /// How long a peer may take over each answer. `None` gives the context's limit.
    pub timeout: Option<Duration>,
    /// The caller leaves the blocks of a failed transfer with a peer alone while they are unsettled.
    pub peer_in_place: bool,
}
