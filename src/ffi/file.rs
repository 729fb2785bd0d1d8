//! Memories and pools in files.

use super::arguments::{Constants, Out, borrow, borrow_path, constants};
use super::handles::{kvlift_context, kvlift_layout, kvlift_memory, kvlift_pool};
use super::status::{guard, kvlift_status};
use crate::memory::OpenMode;
use std::ffi::{c_char, c_int};

/// Open the pool in the file, or create it if the file is missing or empty. A file or symbolic link
/// that another user could have put at the path is refused, because a KV cache reveals the prompts
/// that produced it.
pub const KVLIFT_OPEN_CREATE: i32 = 0;
/// Open the pool in the file, which must exist. It may belong to any user.
pub const KVLIFT_OPEN_EXISTING: i32 = 1;
/// As `KVLIFT_OPEN_EXISTING`, for reading only.
pub const KVLIFT_OPEN_READ_ONLY: i32 = 2;

const OPEN_MODES: Constants<OpenMode> = constants! {
    KVLIFT_OPEN_CREATE => OpenMode::CreateOrReopen,
    KVLIFT_OPEN_EXISTING => OpenMode::Reopen,
    KVLIFT_OPEN_READ_ONLY => OpenMode::ReadOnly,
};

/// Registers `size` bytes of a regular file, starting at `offset`, for use with `kvlift_pool_new`.
/// kvlift may read or write the range as far as `fd` allows it.
///
/// Nothing outside the range is written, so the file gets no stamp (see `kvlift_pool_open_file`).
/// If the file is truncated while a pool uses it, reading a lost block fails until that pool has
/// written it again.
///
/// To lock the whole file, use `flock`. An `fcntl` lock on the whole file conflicts with kvlift's
/// own locks, and makes direct writes of partial sectors fail.
///
/// Ownership: the caller releases `*memory`. kvlift keeps descriptors of its own, so `fd` may be
/// closed at once; its position and flags are never changed. When kvlift closes its descriptors,
/// the process loses its `F_SETLK` locks on the file, as with any `close`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_IO` if `fd` is not open; `KVLIFT_ERR_OUT_OF_RANGE` if the file ends before
/// the range does; `KVLIFT_ERR_INVALID_ARGUMENT` if it is not a regular file, or `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_register_file(
    context: *const kvlift_context,
    fd: c_int,
    offset: u64,
    size: u64,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let context = borrow(context, "context")?.0.clone();
        let out = Out::new(memory, "memory")?;
        let memory = context.register_file(fd, offset, size)?;
        out.give(kvlift_memory { memory, context })
    })
}

/// Creates or reopens a pool in the file at `path`. `mode` is one of `KVLIFT_OPEN_*`.
///
/// The file holds the layout's allocations end to end, each padded to a multiple of 4096 bytes.
/// After them comes a stamp: a short record that identifies the layout, so that the file is not
/// read with another one. A file that has no stamp, as kvlift 0.1 wrote them, gets one at its first
/// write. If the file is truncated or its stamp is overwritten, every later use of the pool fails.
/// The file holds no digests, and not enough to rebuild the layout, so store those yourself.
///
/// A new file has mode 0600 and reads as zeros. Its space is reserved if the file system can do
/// that. Several processes may create the same file at once.
///
/// Ownership: the caller releases `*pool`. That does not remove the file.
/// Threads: any.
/// Errors: `KVLIFT_ERR_IO`, also for lack of space, in which case no new file is left behind;
/// `KVLIFT_ERR_SHAPE_MISMATCH` if the file has another layout or size; `KVLIFT_ERR_BAD_FORMAT` if
/// its stamp is lost, damaged or of a newer version. A file that is refused is left as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_open_file(
    context: *const kvlift_context,
    layout: *const kvlift_layout,
    path: *const c_char,
    mode: i32,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let context = borrow(context, "context")?.0.clone();
        let layout = borrow(layout, "layout")?.0.clone();
        let path = borrow_path(path, "path")?;
        let mode = OPEN_MODES.parse(mode, "mode")?;
        let out = Out::new(pool, "pool")?;
        let pool = context.open_file_pool(layout, path, mode)?;
        out.give(kvlift_pool { pool, context })
    })
}

/// Makes a file pool durable. When this returns, the blocks written by requests that had ended will
/// survive a crash or a power cut. It does not wait for requests in flight.
///
/// Ownership: borrows `pool`.
/// Threads: any, also while others write.
/// Errors: `KVLIFT_ERR_IO` if the sync fails: blocks written earlier may then be lost, and every
/// later sync of this pool fails too. `KVLIFT_ERR_IO` also if a truncation has lost blocks.
/// `KVLIFT_ERR_UNSUPPORTED` if the pool is not in a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_sync(pool: *const kvlift_pool) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer.
    guard(|| unsafe { borrow(pool, "pool") }?.pool.sync())
}
