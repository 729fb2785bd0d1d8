use super::arguments::{OutStruct, borrow, extensible};
use super::context::kvlift_context;
use super::memory::STORAGES;
use super::status::{guard, kvlift_status};
use crate::request::Totals;

/// A context's transfers on one route, since it was made. Refused calls and fills are not counted.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_counters {
    pub struct_size: u32,
    pub reserved: u32,
    /// All that were submitted.
    pub requests: u64,
    pub in_flight: u64,
    /// Moved by the requests that succeeded.
    pub bytes: u64,
    /// Requests that failed, other than by being cancelled.
    pub failures: u64,
    pub cancellations: u64,
}
extensible!(kvlift_counters, "KVLIFT_COUNTERS_INIT");

/// Reports the counters of the route from one `KVLIFT_STORAGE_*` to another.
///
/// Ownership: borrows `context`.
/// Threads: any. A request that has been seen to end is included.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_get_counters(
    context: *const kvlift_context,
    src_storage: i32,
    dst_storage: i32,
    counters: *mut kvlift_counters,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?, OutStruct::new(counters, "counters")?) };
        let route = [
            STORAGES.parse(src_storage, "src_storage")?,
            STORAGES.parse(dst_storage, "dst_storage")?,
        ];
        let Totals { requests, in_flight, bytes, failures, cancellations } =
            context.0.engine.counters.read(route);
        out.write(kvlift_counters {
            requests,
            in_flight,
            bytes,
            failures,
            cancellations,
            ..Default::default()
        })
    })
}
