//! The operating system and the CUDA driver. No other module touches libc or cudarc.
//!
//! `baseline.rs` also lives here, but belongs to the `kvlift` command and not to the library.

pub mod background;
pub mod cuda;
pub mod mapping;
pub mod memcpy;
pub mod poller;
pub mod protection;
pub mod shelf;
pub mod workers;
