//! A context's counts of its transfers.

use super::arguments::{OutStruct, borrow, extensible};
use super::handles::kvlift_context;
use super::memory::STORAGES;
use super::status::{guard, kvlift_status};

/// Counts a context's transfers from one storage to another, since the context was made. Calls that
/// were refused are not counted, and neither are fills or checksums.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_counters {
    pub struct_size: u32,
    pub reserved: u32,
    /// All the transfers that were submitted.
    pub requests: u64,
    /// Those that have not ended yet.
    pub in_flight: u64,
    /// The bytes moved by those that succeeded.
    pub bytes: u64,
    /// Those that failed, other than by being cancelled.
    pub failures: u64,
    /// Those that ended with `KVLIFT_ERR_CANCELLED`.
    pub cancellations: u64,
}
extensible!(kvlift_counters, "KVLIFT_COUNTERS_INIT");

/// Reports the counters for transfers from one `KVLIFT_STORAGE_*` to another.
///
/// Ownership: borrows `context`.
/// Threads: any. Once the caller has seen a request end, the counters include its result.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_get_counters(
    context: *const kvlift_context,
    src_storage: i32,
    dst_storage: i32,
    counters: *mut kvlift_counters,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let context = &borrow(context, "context")?.0;
        let out = OutStruct::new(counters, "counters")?;
        let src = STORAGES.parse(src_storage, "src_storage")?;
        let dst = STORAGES.parse(dst_storage, "dst_storage")?;
        let totals = context.engine.counters.read([src, dst]);
        out.write(kvlift_counters {
            requests: totals.requests,
            in_flight: totals.in_flight,
            bytes: totals.bytes,
            failures: totals.failures,
            cancellations: totals.cancellations,
            ..Default::default()
        })
    })
}
