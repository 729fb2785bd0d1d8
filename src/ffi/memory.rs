use super::arguments::{
    Constants, Out, OutStruct, borrow, borrow_array, constants, extensible, release,
};
use super::context::kvlift_context;
use super::layout::kvlift_layout;
use super::pool::{kvlift_pool, kvlift_view};
use super::request::timeout;
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::memory::{Memory, Pool, Registrar, Storage};
use std::ffi::c_void;
use std::sync::Arc;

/// A registered range of memory: borrowed from the caller, or allocated by kvlift.
pub struct kvlift_memory {
    pub(super) memory: Arc<Memory>,
    pub(super) context: Arc<Context>,
}

impl Drop for kvlift_memory {
    fn drop(&mut self) {
        self.context.engine.collect();
    }
}

/// Any memory that the CPU can read. It needs no CUDA.
pub const KVLIFT_STORAGE_SYSTEM: i32 = 1;
/// Page-locked host memory, as from `cudaHostAlloc` or `cudaHostRegister`.
pub const KVLIFT_STORAGE_PINNED: i32 = 2;
/// Memory of the context's GPU, including managed memory and virtual-memory mappings.
pub const KVLIFT_STORAGE_DEVICE: i32 = 3;
/// A range of a regular file; see `kvlift_memory_register_file` and `kvlift_pool_open_file`.
pub const KVLIFT_STORAGE_FILE: i32 = 4;
/// A peer's pool; see `kvlift_peer_get_pool`.
pub const KVLIFT_STORAGE_REMOTE: i32 = 5;

pub(super) const STORAGES: Constants<Storage> = constants! {
    KVLIFT_STORAGE_SYSTEM => Storage::System,
    KVLIFT_STORAGE_PINNED => Storage::Pinned,
    KVLIFT_STORAGE_DEVICE => Storage::Device,
    KVLIFT_STORAGE_FILE => Storage::File,
    KVLIFT_STORAGE_REMOTE => Storage::Remote,
};

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_memory_info {
    pub struct_size: u32,
    /// One of `KVLIFT_STORAGE_*`.
    pub storage: i32,
    /// NULL in a file.
    pub address: *mut c_void,
    pub size: usize,
    /// Where it starts in its file; otherwise 0.
    pub file_offset: u64,
}
extensible!(kvlift_memory_info, "KVLIFT_MEMORY_INFO_INIT");

/// Registers the caller's memory, after checking that all of it is of that `KVLIFT_STORAGE_*`.
/// It may span several allocations or pins. Read-only memory can only be a source.
///
/// Ownership: the caller releases `*memory`, and keeps the range allocated (and pinned, if it is
/// so registered) while work on it may be in flight; `kvlift_memory_unregister` ends that.
/// Threads: any. The first device memory loads the kernels, which may wait for the GPU.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for an empty range, or naming the first byte that is not
/// of that storage, or lies past the end of a mapped file; `KVLIFT_ERR_OUT_OF_MEMORY` for more
/// shared memory than its tmpfs can hold;
/// `KVLIFT_ERR_CUDA_UNAVAILABLE` for pinned or device memory with no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_register(
    context: *const kvlift_context,
    storage: i32,
    address: *mut c_void,
    size: usize,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?.0.clone(), Out::new(memory, "memory")?) };
        // SAFETY: the caller keeps the range allocated, as the comment above demands.
        let memory = unsafe {
            register(
                &context,
                &mut Registrar::default(),
                STORAGES.parse(storage, "storage")?,
                kvlift_view { address, size },
            )
        }?;
        out.give(kvlift_memory { memory, context })
    })
}

/// Registers the caller's ranges, one for each of a layout's allocations, and binds the layout to them:
/// `kvlift_memory_register` and `kvlift_pool_new` in one call.
///
/// Ownership: the caller releases `*pool`, and keeps the ranges allocated until `kvlift_pool_unregister`.
/// Threads: as `kvlift_memory_register`.
/// Errors: those of both calls.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_register(
    context: *const kvlift_context,
    layout: *const kvlift_layout,
    storage: i32,
    memories: *const kvlift_view,
    count: usize,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the comment above keeps the ranges.
    guard(|| unsafe {
        let (context, layout) =
            (borrow(context, "context")?.0.clone(), borrow(layout, "layout")?.0.clone());
        let (storage, out) = (STORAGES.parse(storage, "storage")?, Out::new(pool, "pool")?);
        Pool::check_memory_count(&layout, count)?;
        let mut registrar = Registrar::default();
        let each = |(index, view): (usize, &kvlift_view)| {
            register(&context, &mut registrar, storage, *view).map_err(|error| match error {
                Error::InvalidArgument(message) => {
                    Error::InvalidArgument(format!("memories[{index}]: {message}"))
                }
                error => error,
            })
        };
        let memories = borrow_array(memories, count, "memories")?
            .iter()
            .enumerate()
            .map(each)
            .collect::<Result<_>>()?;
        out.give(kvlift_pool { pool: context.bind(layout, memories)?, context })
    })
}

/// The caller keeps the range allocated until it is unregistered.
unsafe fn register(
    context: &Context,
    registrar: &mut Registrar,
    storage: Storage,
    range: kvlift_view,
) -> Result<Arc<Memory>> {
    if range.address.is_null() {
        bail!(InvalidArgument, "address is NULL");
    }
    // SAFETY: the caller's contract is this call's.
    unsafe { context.register(registrar, storage, range.address as u64, range.size as u64) }
}

/// Allocates memory of a `KVLIFT_STORAGE_*`, aligned to 256 bytes, and filled with zeros.
/// Host memory is on huge pages where the system has them, and pinned memory on the GPU's NUMA node.
///
/// Ownership: the caller releases `*memory`. It is freed once no handle, pool or work uses it.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_MEMORY`, also for more than the machine or the process's cgroup has
/// left; `KVLIFT_ERR_CUDA_UNAVAILABLE`; `KVLIFT_ERR_INVALID_ARGUMENT` if `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_allocate(
    context: *const kvlift_context,
    storage: i32,
    size: usize,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (context, out) =
            unsafe { (borrow(context, "context")?.0.clone(), Out::new(memory, "memory")?) };
        let memory =
            context.allocate(STORAGES.parse(storage, "storage")?, &[size as u64], 1)?.remove(0);
        out.give(kvlift_memory { memory, context })
    })
}

/// Reports a memory's storage, address and size.
///
/// Ownership: borrows `memory`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_get_info(
    memory: *const kvlift_memory,
    info: *mut kvlift_memory_info,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (memory, out) =
            unsafe { (&borrow(memory, "memory")?.memory, OutStruct::new(info, "info")?) };
        let (address, file_offset) =
            if memory.storage == Storage::File { (0, memory.address) } else { (memory.address, 0) };
        out.write(kvlift_memory_info {
            storage: STORAGES.number(memory.storage),
            address: address as *mut c_void,
            file_offset,
            size: memory.size as usize,
            ..Default::default()
        })
    })
}

/// Closes every pool over this memory to new work, and waits for the work in flight. After
/// `KVLIFT_OK`, kvlift never touches the range through it again, and the caller may free it.
///
/// Ownership: borrows `memory`; the caller still releases it, and its pools.
/// Threads: any, also while others submit.
/// Errors: `KVLIFT_ERR_TIMEOUT` if work is still in flight: keep the range, and call again. In
/// an exit handler, once NIXL has shut down, that comes within a second whatever the timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_unregister(
    memory: *const kvlift_memory,
    timeout_ns: u64,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        let handle = unsafe { borrow(memory, "memory") }?;
        handle.context.engine.collect();
        Memory::unregister(std::slice::from_ref(&handle.memory), timeout(timeout_ns))
    })
}

/// As `kvlift_memory_unregister`, for all of a pool's memories. That closes other pools over them too.
///
/// Ownership: borrows `pool`; the caller still releases it.
/// Threads: any, also while others submit.
/// Errors: `KVLIFT_ERR_TIMEOUT` if work is still in flight: keep the ranges, and call again.
/// `KVLIFT_ERR_UNSUPPORTED` for a remote pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_unregister(
    pool: *const kvlift_pool,
    timeout_ns: u64,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        let handle = unsafe { borrow(pool, "pool") }?;
        if handle.pool.remote().is_some() {
            bail!(Unsupported, "pool is remote, and can be unregistered only by its owner");
        }
        handle.context.engine.collect();
        Memory::unregister(handle.pool.memories(), timeout(timeout_ns))
    })
}

/// Releases a memory handle. Pools keep their memories alive.
///
/// Ownership: takes `memory`. NULL is ignored.
/// Threads: any; see "Freeing" above.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_release(memory: *mut kvlift_memory) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(memory) }
}
