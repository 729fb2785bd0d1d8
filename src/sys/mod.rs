//! The operating system and the CUDA driver. No other module touches libc or cudarc.

pub mod areas;
pub mod background;
pub mod by_size;
pub mod cuda;
pub mod disk;
pub mod fork;
pub mod headroom;
pub mod janitor;
pub mod local;
pub mod mapped_file;
pub mod mapping;
pub mod memcpy;
pub mod nixl;
pub mod notice;
pub mod poller;
pub mod priority;
pub mod probe;
pub mod room;
pub mod seats;
pub mod shelf;
pub mod signals;
pub mod sockets;
pub mod starter;
pub mod stdio;
pub mod workers;
