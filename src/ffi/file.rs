use super::arguments::{Constants, Out, borrow, borrow_path, constants};
use super::context::kvlift_context;
use super::layout::kvlift_layout;
use super::memory::kvlift_memory;
use super::pool::kvlift_pool;
use super::status::{guard, kvlift_status};
use crate::memory::OpenMode;
use std::ffi::{c_char, c_int};

/// Reopen the file, or make it if it is missing or empty. Another user's file or link is refused.
pub const KVLIFT_OPEN_CREATE: i32 = 0;
/// Reopen the file, which must exist.
pub const KVLIFT_OPEN_EXISTING: i32 = 1;
/// As `KVLIFT_OPEN_EXISTING`, for reading only.
pub const KVLIFT_OPEN_READ_ONLY: i32 = 2;

const OPEN_MODES: Constants<OpenMode> = constants! {
    KVLIFT_OPEN_CREATE => OpenMode::CreateOrReopen,
    KVLIFT_OPEN_EXISTING => OpenMode::Reopen,
    KVLIFT_OPEN_READ_ONLY => OpenMode::ReadOnly,
};

/// Registers `size` bytes of a regular file, from `offset` on, with the access that `fd` has.
///
/// Nothing outside the range is written, so there is no stamp. If the file is truncated under a pool,
/// the blocks that it lost fail to read until the pool writes them again.
///
/// Ownership: the caller releases `*memory`. kvlift keeps descriptors of its own, so `fd` may be
/// closed at once; its position and flags are never changed. As any `close` does, closing them
/// drops the process's `F_SETLK` locks on the file. A lock on the whole file by `fcntl` fails direct
/// writes of part of a sector: use `flock`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_IO` if `fd` is not open; `KVLIFT_ERR_OUT_OF_RANGE` if the file is shorter
/// than that; `KVLIFT_ERR_INVALID_ARGUMENT` if it is no regular file, or `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_register_file(
    context: *const kvlift_context,
    fd: c_int,
    offset: u64,
    size: u64,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?.0.clone(), Out::new(memory, "memory")?) };
        out.give(kvlift_memory { memory: context.register_file(fd, offset, size)?, context })
    })
}

/// Creates or reopens a pool in the file at `path`; `mode` is one of `KVLIFT_OPEN_*`.
///
/// The file holds the layout's allocations end to end, each padded to 4096 bytes, and then a stamp
/// of the layout. If it is truncated or its stamp is overwritten, the pool fails from then on. A file with no
/// stamp gets one at its first write. Keep the layout and the digests yourself.
///
/// A new file is private to its owner, reads as zeros, and has its space reserved where the file
/// system can do that. Processes may make one file at once.
///
/// Ownership: the caller releases `*pool`. The file stays.
/// Threads: any.
/// Errors: `KVLIFT_ERR_IO`, also for lack of space, and then no new file is left behind;
/// `KVLIFT_ERR_SHAPE_MISMATCH` if the file has another layout or size, and `KVLIFT_ERR_BAD_FORMAT`
/// if its stamp is lost, damaged or newer. It is then left as it was.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_open_file(
    context: *const kvlift_context,
    layout: *const kvlift_layout,
    path: *const c_char,
    mode: i32,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    // SAFETY: the header's contract covers the four pointers.
    guard(|| unsafe {
        let (context, layout) =
            (borrow(context, "context")?.0.clone(), borrow(layout, "layout")?.0.clone());
        let (path, mode, out) =
            (borrow_path(path, "path")?, OPEN_MODES.parse(mode, "mode")?, Out::new(pool, "pool")?);
        out.give(kvlift_pool { pool: context.open_file_pool(layout, path, mode)?, context })
    })
}

/// Makes the blocks of every request that has ended survive a crash or a power cut, and returns
/// when they will. It waits for no request.
///
/// Ownership: borrows `pool`.
/// Threads: any, also while others write.
/// Errors: `KVLIFT_ERR_IO`, after which written blocks may be lost and every later sync of this pool
/// fails too, or if a truncation has lost blocks; `KVLIFT_ERR_UNSUPPORTED` if the pool is not in a file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_sync(pool: *const kvlift_pool) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer.
    guard(|| unsafe { borrow(pool, "pool") }?.pool.sync())
}
