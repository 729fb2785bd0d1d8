use super::arguments::{Out, OutStruct, borrow, c_string, extensible, read_options, release};
use super::nixl::kvlift_nixl_options;
use super::preferences::kvlift_preferences;
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::log::{Level, Sink};
use crate::memory::Storage;
use crate::plan::Preferences;
use crate::sys::background;
use crate::transfer::Settings;
use std::ffi::{c_char, c_void};
use std::sync::Arc;

/// Worker threads, staging buffers and preferences, for one GPU or none.
pub struct kvlift_context(pub(super) Arc<Context>);

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_context_options {
    pub struct_size: u32,
    /// The CUDA ordinal of the GPU. It is not looked at until something needs CUDA.
    pub device: u32,
    /// The caller's name for this process or rank, reported in block descriptors.
    pub worker_id: u64,
    /// Threads for host copies and checksums, up to 256. Default: one a core, at most 8.
    pub host_threads: u32,
    /// How many streams can have staged transfers in flight at once, up to 64. Default: 8.
    pub staging_lanes: u32,
    /// The size of a slot of staging: a multiple of 4096, up to 1 GiB. Default: 16 MiB. Each kind of
    /// staging has its own lanes, of four slots each, made on first need.
    pub staging_slot_bytes: u64,
    /// For transfers that bring none of their own. Copied; NULL gives the defaults.
    pub preferences: *const kvlift_preferences,
    /// Copied. NULL leaves NIXL off: there are no peers, and every route is native.
    pub nixl: *const kvlift_nixl_options,
}
extensible!(kvlift_context_options, "KVLIFT_CONTEXT_OPTIONS_INIT");

/// A context's options, with the defaults filled in, and the memory that it has taken.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_context_info {
    pub struct_size: u32,
    pub device: u32,
    pub worker_id: u64,
    pub host_threads: u32,
    pub staging_lanes: u32,
    pub staging_slot_bytes: u64,
    /// Staging allocated so far. It is kept until the context goes, so these are also the peaks.
    pub host_staging_bytes: u64,
    pub device_staging_bytes: u64,
}
extensible!(kvlift_context_info, "KVLIFT_CONTEXT_INFO_INIT");

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_gpu_info {
    pub struct_size: u32,
    /// The newest CUDA that the driver supports, as 12080 for 12.8.
    pub driver_version: u32,
    /// Valid until the context handle is released.
    pub name: *const c_char,
    pub total_bytes: u64,
    pub free_bytes: u64,
    pub multiprocessors: u32,
    /// Where pinned memory is placed, or -1 if the system names no node for this GPU.
    pub numa_node: i32,
    /// 1 if the driver has `cuMemcpyBatchAsync`.
    pub has_batch_copy: u32,
    pub reserved: u32,
}
extensible!(kvlift_gpu_info, "KVLIFT_GPU_INFO_INIT");

/// A request failed.
pub const KVLIFT_LOG_ERROR: i32 = 1;
/// The right bytes move, but by a worse route than intended.
pub const KVLIFT_LOG_WARNING: i32 = 2;

/// Gets one of `KVLIFT_LOG_*` and a message that is valid during the call. Calls come from any
/// thread, one at a time. That may be one that is inside a kvlift call, so the callback must
/// not submit or wait for work.
pub type kvlift_log_callback =
    Option<unsafe extern "C" fn(user_data: *mut c_void, level: i32, message: *const c_char)>;

/// Makes a context. Workers and CUDA start on first need, so this works on any machine.
/// Its threads get the cores and the priority that the calling thread has now, and take no signal.
///
/// Ownership: the caller releases `*context`. `options` is copied; NULL gives the defaults.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for an option outside its limits;
/// `KVLIFT_ERR_NIXL_UNAVAILABLE`, and then a context without `options.nixl` still works.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_new(
    options: *const kvlift_context_options,
    context: *mut *mut kvlift_context,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (options, out) =
            unsafe { (read_options(options, "options")?, Out::new(context, "context")?) };
        // SAFETY: the header's contract covers pointers inside structs too.
        let preferences =
            unsafe { kvlift_preferences::read_or(options.preferences, Preferences::default()) }?;
        // SAFETY: as above.
        let nixl = (!options.nixl.is_null())
            .then(|| unsafe { kvlift_nixl_options::read(options.nixl) })
            .transpose()?;
        let kvlift_context_options {
            device,
            host_threads,
            staging_lanes,
            staging_slot_bytes,
            worker_id,
            ..
        } = options;
        let settings = Settings { device, host_threads, staging_lanes, staging_slot_bytes };
        out.give(kvlift_context(Arc::new(Context::new(settings, nixl, preferences, worker_id)?)))
    })
}

/// Releases a context handle. The context lives on for its memories, pools and requests.
///
/// Ownership: takes `context`. NULL is ignored.
/// Threads: any; see "Freeing" above.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_release(context: *mut kvlift_context) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(context) }
}

/// Reports the options in force.
///
/// Ownership: borrows `context`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_get_info(
    context: *const kvlift_context,
    info: *mut kvlift_context_info,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (&borrow(context, "context")?.0, OutStruct::new(info, "info")?) };
        let Settings { device, host_threads, staging_lanes, staging_slot_bytes } =
            context.engine.settings;
        let worker_id = context.worker_id;
        let usage = &context.engine.staging.usage;
        out.write(kvlift_context_info {
            device,
            worker_id,
            host_threads,
            staging_lanes,
            staging_slot_bytes,
            host_staging_bytes: usage.host_bytes(),
            device_staging_bytes: usage.device_bytes(),
            ..Default::default()
        })
    })
}

/// Reports the preferences of transfers that bring none of their own.
///
/// Ownership: borrows `context`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_get_preferences(
    context: *const kvlift_context,
    preferences: *mut kvlift_preferences,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?, OutStruct::new(preferences, "preferences")?) };
        out.write(kvlift_preferences::of(context.0.preferences))
    })
}

/// Starts CUDA and loads the kernels, if that has not happened yet, and describes the GPU.
///
/// Ownership: borrows `context`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_CUDA_UNAVAILABLE`, whose message says why; `KVLIFT_ERR_CUDA`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_get_gpu_info(
    context: *const kvlift_context,
    info: *mut kvlift_gpu_info,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?, OutStruct::new(info, "info")?) };
        let device = context.0.device_for(Storage::Device)?;
        let memory = device.memory()?;
        out.write(kvlift_gpu_info {
            driver_version: device.driver_version,
            name: device.name.as_ptr(),
            total_bytes: memory.total_bytes,
            free_bytes: memory.free_bytes,
            multiprocessors: device.multiprocessors,
            numa_node: device.numa_node.map_or(-1, |node| node as i32),
            has_batch_copy: device.has_batch_copy().into(),
            ..Default::default()
        })
    })
}

/// Sets where the context reports warnings, and each request that fails, also one that is waited
/// for. NULL, the default, discards them.
///
/// Ownership: `user_data` is used until the callback is replaced, or the context and all its
/// memories, pools and requests have been released.
/// Threads: any. When this returns, the old callback is running on no other thread.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_set_log_callback(
    context: *const kvlift_context,
    callback: kvlift_log_callback,
    user_data: *mut c_void,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        let context = unsafe { borrow(context, "context") }?;
        let user_data = user_data as usize;
        let sink = callback.map(|callback| -> Sink {
            Arc::new(move |level, message| {
                let level = match level {
                    Level::Error => KVLIFT_LOG_ERROR,
                    Level::Warning => KVLIFT_LOG_WARNING,
                };
                let message = c_string(message);
                // What the callback releases must not wait for threads that may be waiting to log.
                // SAFETY: the caller keeps the callback and its data usable from any thread.
                background::scope(|| unsafe {
                    callback(user_data as *mut c_void, level, message.as_ptr())
                })
            })
        });
        context.0.engine.log.set_sink(sink);
        Ok(())
    })
}
