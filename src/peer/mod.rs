//! What peers tell each other on the caller's behalf: metadata and notifications.

mod inbox;
mod metadata;

pub use inbox::{Inbox, MAX_NOTIFICATION_BYTES, Notification};
pub use metadata::{Address, ExportedPool, MAX_METADATA_BYTES, Metadata};
