//! Transfers with other processes, and the metadata and notifications that they exchange.

mod address;
mod agent;
mod announcement;
mod ask;
mod asking;
mod clock;
mod engine;
mod exchange;
mod hop;
mod inbox;
mod link;
mod mailbox;
mod message;
mod metadata;
mod network;
mod peers;
mod ports;
mod regions;
mod serve;
mod slots;
mod window;

pub use address::Address;
pub use announcement::Announcement;
pub use exchange::{Greeting, Task};
pub use hop::PeerHop;
pub use inbox::{MAX_NOTIFICATION_BYTES, Notification};
pub use metadata::{ExportedPool, MAX_METADATA_BYTES, Metadata};
pub use network::Network;
pub use peers::{NixlSettings, Peers, Transport};
