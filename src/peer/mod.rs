//! What peers tell each other on the caller's behalf: metadata and notifications.

mod address;
mod inbox;
mod metadata;

pub use address::{Address, Way};
pub use inbox::{Inbox, MAX_NOTIFICATION_BYTES, Notification};
pub use metadata::{ExportedPool, MAX_METADATA_BYTES, Metadata};
