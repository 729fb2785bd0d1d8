//! Registering and allocating memory.

use super::arguments::{
    Constants, Out, OutStruct, borrow, constants, extensible, release, timeout,
};
use super::handles::{kvlift_context, kvlift_memory};
use super::status::{guard, kvlift_status};
use crate::memory::{Registrar, Storage};
use std::ffi::c_void;

/// Any memory that the CPU can read, such as pageable memory from `malloc`. It needs no CUDA.
pub const KVLIFT_STORAGE_SYSTEM: i32 = 1;
/// Page-locked host memory, as from `cudaHostAlloc` or `cudaHostRegister`.
pub const KVLIFT_STORAGE_PINNED: i32 = 2;
/// Memory of the context's GPU, including managed memory and mappings made by `cuMemMap`.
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
    /// Where the memory starts; NULL for a range of a file.
    pub address: *mut c_void,
    pub size: usize,
    /// For a range of a file, where it starts in the file; otherwise 0.
    pub file_offset: u64,
}
extensible!(kvlift_memory_info, "KVLIFT_MEMORY_INFO_INIT");

/// Registers a range of the caller's memory, after checking that all of it is of the given
/// `KVLIFT_STORAGE_*`. The range may span memory that was allocated or pinned by several calls.
/// Read-only memory can only be a source.
///
/// Ownership: the caller releases `*memory`. Keep the range allocated, and pinned if it is
/// registered as pinned, while work on it may be in flight. Call `kvlift_memory_unregister` before
/// you free it.
/// Threads: any. Registering a context's first device memory loads kvlift's kernels, which may wait
/// for work on the GPU.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` if the range is empty, or if part of it is not of that
/// storage or lies past the end of a mapped file, and the message gives the first such byte;
/// `KVLIFT_ERR_OUT_OF_MEMORY` for more shared memory than its tmpfs can hold;
/// `KVLIFT_ERR_CUDA_UNAVAILABLE` for pinned or device memory with no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_register(
    context: *const kvlift_context,
    storage: i32,
    address: *mut c_void,
    size: usize,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the comment above demands that the
    // range stays allocated.
    guard(|| unsafe {
        let context = borrow(context, "context")?.0.clone();
        let out = Out::new(memory, "memory")?;
        let storage = STORAGES.parse(storage, "storage")?;
        let mut registrar = Registrar::default();
        let memory = context.register(&mut registrar, storage, address as u64, size as u64)?;
        out.give(kvlift_memory { memory, context })
    })
}

/// Allocates system, pinned or device memory, as `storage` says. It is aligned to 256 bytes, and
/// filled with zeros. Host memory is on huge pages if the system has them, and pinned memory is on
/// the GPU's NUMA node.
///
/// Ownership: the caller releases `*memory`. It is freed once no handle, pool or work uses it.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_MEMORY`, also for more than the machine or the process's cgroup has
/// left; `KVLIFT_ERR_CUDA_UNAVAILABLE` for pinned or device memory with no driver;
/// `KVLIFT_ERR_INVALID_ARGUMENT` if `size` is 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_allocate(
    context: *const kvlift_context,
    storage: i32,
    size: usize,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let context = borrow(context, "context")?.0.clone();
        let out = Out::new(memory, "memory")?;
        let storage = STORAGES.parse(storage, "storage")?;
        let memory = context.allocate(storage, &[size as u64], 1)?.remove(0);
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let memory = &borrow(memory, "memory")?.memory;
        let out = OutStruct::new(info, "info")?;
        let mut info = kvlift_memory_info {
            storage: STORAGES.number(memory.storage),
            size: memory.size as usize,
            ..Default::default()
        };
        if memory.storage == Storage::File {
            info.file_offset = memory.address;
        } else {
            info.address = memory.address as *mut c_void;
        }
        out.write(info)
    })
}

/// Makes every pool over this memory refuse new work, and waits up to `timeout_ns` for the work in
/// flight. After `KVLIFT_OK`, kvlift never touches the range through this memory again, and the
/// caller may free it.
///
/// Ownership: borrows `memory`; the caller still releases it, and its pools.
/// Threads: any, also while others submit.
/// Errors: `KVLIFT_ERR_TIMEOUT` if work is still in flight: keep the range allocated, and call
/// again. In an exit handler that runs after NIXL has shut down, the call gives up within a second,
/// whatever the timeout.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_memory_unregister(
    memory: *const kvlift_memory,
    timeout_ns: u64,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(memory, "memory")?;
        handle.context.unregister(std::slice::from_ref(&handle.memory), timeout(timeout_ns))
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
