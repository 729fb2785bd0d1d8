//! Transfers with other processes, and the metadata and notifications that they exchange.
//!
//! `protocol` decides what happens, and `wire` has the formats. A `Transport` carries messages and bytes:
//! `nixl` over a network, or `local` within one machine. `driver` joins them, on the thread in `driver_thread`.

mod announcement;
mod ask;
mod clock;
mod connection;
mod copy_checks;
mod device_writes;
mod dispatch;
mod driver;
mod driver_thread;
mod exported_pool;
mod exports;
mod hop;
mod inbox;
mod local;
mod mailbox;
mod mapping;
mod network;
mod nixl;
mod payload;
mod peers;
mod protocol;
mod resources;
mod serve;
mod shared;
mod slots;
mod transport;
mod wire;

pub use announcement::Announcement;
pub use exported_pool::{describe_pool, open_pool};
pub use hop::PeerHop;
pub use mapping::{Borrowed, Borrower, DeviceOffer, is_reachable};
pub use network::Network;
pub use nixl::greet;
pub use payload::{Greeting, Task};
pub use peers::{LocalSettings, NixlSettings, Peers, TransportChoice};
pub use transport::check_transports;
pub use wire::{Address, MAX_METADATA_BYTES, MAX_NOTIFICATION_BYTES, Metadata, Notification};
