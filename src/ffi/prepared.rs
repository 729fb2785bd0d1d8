//! Prepared transfers.

use super::arguments::{Out, borrow, extensible, read_options, read_struct, release};
use super::blocks::{KVLIFT_MAX_BLOCK_COUNT, check_room, kvlift_blocks, kvlift_range, read_range};
use super::copies::kvlift_copy;
use super::handles::{kvlift_prepared, kvlift_request};
use super::options::{KVLIFT_FLAG_SKIP_IDS, kvlift_stream};
use super::preferences::kvlift_preferences;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::sys::cuda::Stream;
use crate::transfer::{Prepared, PreparedLaunch};
use std::ffi::c_void;
use std::sync::Arc;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_prepare_options {
    pub struct_size: u32,
    /// 0, or `KVLIFT_FLAG_SKIP_IDS`: an id with all its bits set, -1, then skips its pair.
    pub flags: u32,
    /// NULL gives the context's. Only `gpu_method` counts, and only for a launch that is not
    /// captured and has all its ids on the host.
    pub preferences: *const kvlift_preferences,
}
extensible!(kvlift_prepare_options, "KVLIFT_PREPARE_OPTIONS_INIT");

/// The arguments of one launch of a prepared transfer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_launch {
    pub struct_size: u32,
    /// The size of each id: 4 or 8. 0 means 4.
    pub id_bytes: u32,
    /// `count` ids each: block `src_ids[i]` goes to block `dst_ids[i]`. Each list may be in host or
    /// device memory. One on the host, even if pinned, is checked and copied during the call. One on
    /// the GPU is read when the launch runs, so it must stay valid until then.
    pub src_ids: *const c_void,
    pub dst_ids: *const c_void,
    pub count: usize,
    /// NULL, or only some of the prepared layers, counted from the first of them.
    pub layers: *const kvlift_range,
    /// The launch is ordered on this stream, like `cudaMemcpyAsync`.
    pub stream: kvlift_stream,
}
extensible!(kvlift_launch, "KVLIFT_LAUNCH_INIT");

/// The same selection, of block 0 alone. `pointer` is as for `borrow`.
unsafe fn one_block(pointer: *const kvlift_blocks, name: &str) -> Result<kvlift_blocks> {
    // SAFETY: the caller vouches for it.
    let given = *unsafe { borrow(pointer, name) }?;
    if given.count != 0 {
        bail!(
            InvalidArgument,
            "{name}.count is {}, but must be 0: each launch brings its own ids",
            given.count
        );
    }
    Ok(kvlift_blocks { ids: &0, count: 1, ..given })
}

/// Validates and plans a transfer once, so that each `kvlift_prepared_launch` costs little more than
/// one kernel launch. One pool is in device memory, and the other in device or pinned memory.
///
/// `src` and `dst` have no ids, and their `tokens` count within each block. They must select the same
/// shape of one block, since each source block goes to one destination block.
///
/// Ownership: the caller releases `*prepared`, which keeps both pools. NULL `options` gives the
/// defaults.
/// Threads: any.
/// Errors: `KVLIFT_ERR_UNSUPPORTED` for other storage, or for pools that lay different layouts over
/// shared bytes; `KVLIFT_ERR_OUT_OF_RANGE` and `KVLIFT_ERR_SHAPE_MISMATCH` as `kvlift_transfer`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_transfer_prepare(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_prepare_options,
    prepared: *mut *mut kvlift_prepared,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let out = Out::new(prepared, "prepared")?;
        let copy = kvlift_copy { src: one_block(src, "src")?, dst: one_block(dst, "dst")? };
        let (context, ends) = copy.select(false)?;
        let kvlift_prepare_options { flags, preferences, .. } = read_options(options, "options")?;
        if flags & !KVLIFT_FLAG_SKIP_IDS != 0 {
            bail!(
                Unsupported,
                "options.flags is {flags:#x}, but this call knows only {KVLIFT_FLAG_SKIP_IDS:#x}"
            );
        }
        let method = kvlift_preferences::read_or(preferences, context.preferences)?.gpu_method;
        let prepared = Arc::new(Prepared::new(&context.engine, ends, method, flags != 0)?);
        out.give(kvlift_prepared { prepared, context: context.clone() })
    })
}

/// Queues a prepared transfer on a stream, with the ids that `launch` gives.
///
/// Ids on the host are checked as `kvlift_transfer` checks them. Ids on the GPU are checked only for
/// their range, by the kernel. A pair with an id outside its pool is not copied; the request then
/// fails with `KVLIFT_ERR_OUT_OF_RANGE` and lists every block as bad, and `kvlift_prepared_check`
/// reports it too. If ids on the GPU name a block that is written twice, or both read and written,
/// it gets a mix of bytes, and nothing reports that.
///
/// A CUDA graph can capture the launch if `request` is NULL. Each replay then reads ids on the GPU
/// anew; ids on the host are fixed at capture. Keep `prepared` for as long as the graph may run.
/// Until you release it, its pools count as in use, so unregistering their memory waits.
///
/// Ownership: borrows `prepared` and `launch`. The caller releases `*request`; `request` may be NULL.
/// Threads: any. Like a CUDA call, this may block while the stream's queue is full.
/// Errors: `KVLIFT_ERR_CUDA` may have changed bytes of the destination. These change none:
/// - `KVLIFT_ERR_OUT_OF_RANGE` for an id on the host outside its pool, layers that were not
///   prepared, or more than `KVLIFT_MAX_BLOCK_COUNT` ids.
/// - `KVLIFT_ERR_OVERLAP` if ids on the host name a block that is written twice, or read and written.
/// - `KVLIFT_ERR_UNSUPPORTED` for a request on a stream under graph capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_prepared_launch(
    prepared: *const kvlift_prepared,
    launch: *const kvlift_launch,
    request: *mut *mut kvlift_request,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers and the stream, and the comments above the
    // ids, the blocks and the handle's life.
    guard(|| unsafe {
        let handle = borrow(prepared, "prepared")?;
        let given = read_struct(launch, "launch")?;
        let out = Out::optional(request, "request")?;
        let count = given.count;
        if count > KVLIFT_MAX_BLOCK_COUNT {
            bail!(OutOfRange, "launch.count is {count}, but the limit is {KVLIFT_MAX_BLOCK_COUNT}");
        }
        check_room(count / 2, || format!("the {count} ids of launch"))?;
        let id_bytes = match given.id_bytes {
            0 | 4 => 4,
            8 => 8,
            other => {
                bail!(InvalidArgument, "launch.id_bytes is {other}, but must be 4 or 8, or 0 for 4")
            }
        };
        let submitted = handle.prepared.launch(PreparedLaunch {
            ids: [given.src_ids as u64, given.dst_ids as u64],
            count,
            id_bytes,
            layers: read_range(given.layers, "launch.layers")?,
            stream: Stream::from_raw(given.stream as usize),
            needs_request: out.is_some(),
        })?;
        match out.zip(submitted) {
            Some((out, submitted)) => out.give(kvlift_request::new(submitted, &handle.context)),
            None => Ok(()),
        }
    })
}

/// Reports whether a launch or a graph's replay has met an id on the GPU that lies outside its pool,
/// since the last call of this. It does not wait, so call it once the launches in question have run.
///
/// Ownership: borrows `prepared`.
/// Threads: any. Only one caller is told of each such id.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` if one has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_prepared_check(prepared: *const kvlift_prepared) -> kvlift_status {
    // SAFETY: the header's contract covers the pointer.
    guard(|| unsafe { borrow(prepared, "prepared") }?.prepared.check())
}

/// Releases a prepared transfer. Launches that are queued go on, but no graph that has captured one
/// may be running or run again.
///
/// Ownership: takes `prepared`. NULL is ignored.
/// Threads: any; see "Freeing" above.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_prepared_release(prepared: *mut kvlift_prepared) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(prepared) }
}
