//! How much is asked of a disk at a time. `kvlift bench` asks the same of `fio`, from its own copy
//! of these numbers.

/// A longer run is cut up, so that several of its parts are in flight and others get a turn.
pub const LARGEST_OP: u64 = 2 << 20;
/// The most ops and bytes in flight for each priority.
pub const DEPTH: usize = 64;
pub const BYTES_IN_FLIGHT: u64 = 32 << 20;
