//! Making, unregistering and releasing pools.

use super::arguments::{Out, borrow, borrow_array, release, timeout};
use super::handles::{kvlift_context, kvlift_layout, kvlift_memory, kvlift_pool};
use super::memory::STORAGES;
use super::pool_blocks::kvlift_view;
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Error, Result, bail};
use crate::layout::check_index;
use crate::memory::{Memory, Pool, Registrar, Storage};
use std::sync::Arc;

/// Makes a pool by binding a layout to memories. Give one memory for each of the layout's
/// allocations, in order. All must have the same context and the same storage.
///
/// Ownership: the caller releases `*pool`, which keeps the layout and the memories alive.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a wrong `count`, or for a memory that is too small,
/// has been unregistered, or differs from the first in context or storage; `KVLIFT_ERR_OVERLAP` if
/// the parts of two memories that the layout uses overlap; `KVLIFT_ERR_UNSUPPORTED` if they are in
/// different files; `KVLIFT_ERR_OUT_OF_RANGE` past 8,192 pools in the context, or 1,024 over the
/// same bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_new(
    layout: *const kvlift_layout,
    memories: *const *mut kvlift_memory,
    count: usize,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and each handle in the array.
    guard(|| unsafe {
        let layout = borrow(layout, "layout")?.0.clone();
        let out = Out::new(pool, "pool")?;
        Pool::check_memory_count(&layout, count)?;
        let handles = borrow_memories(memories, count)?;
        let context = handles[0].context.clone();
        let memories = handles.iter().map(|handle| handle.memory.clone()).collect();
        let pool = context.bind(layout, memories)?;
        out.give(kvlift_pool { pool, context })
    })
}

/// Refuses handles of different contexts. The array and each handle are as for `borrow`.
unsafe fn borrow_memories<'a>(
    memories: *const *mut kvlift_memory,
    count: usize,
) -> Result<Vec<&'a kvlift_memory>> {
    // SAFETY: the caller vouches for the array.
    let pointers = unsafe { borrow_array(memories, count, "memories") }?;
    let mut handles = Vec::with_capacity(count);
    for (index, pointer) in pointers.iter().enumerate() {
        // SAFETY: the caller vouches for each handle.
        handles.push(unsafe { borrow(*pointer, &format!("memories[{index}]")) }?);
    }
    for (index, handle) in handles.iter().enumerate() {
        if !Arc::ptr_eq(&handle.context, &handles[0].context) {
            bail!(InvalidArgument, "memories[{index}] belongs to another context than memories[0]");
        }
    }
    Ok(handles)
}

/// Makes a pool in new memory of a `KVLIFT_STORAGE_*`, which is allocated as by
/// `kvlift_memory_allocate`.
///
/// Ownership: the caller releases `*pool`. Its memory is freed once no handle or work uses it.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_MEMORY`; `KVLIFT_ERR_CUDA_UNAVAILABLE` for pinned or device memory
/// with no driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_allocate(
    context: *const kvlift_context,
    layout: *const kvlift_layout,
    storage: i32,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let context = borrow(context, "context")?.0.clone();
        let layout = borrow(layout, "layout")?.0.clone();
        let out = Out::new(pool, "pool")?;
        let storage = STORAGES.parse(storage, "storage")?;
        let pool = context.allocate_pool(layout, storage)?;
        out.give(kvlift_pool { pool, context })
    })
}

/// Releases a pool handle. Transfers in flight go on, and keep the pool alive.
///
/// Ownership: takes `pool`. NULL is ignored.
/// Threads: any; see "Freeing" above.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_release(pool: *mut kvlift_pool) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(pool) }
}

/// Gives a new handle to a pool's layout.
///
/// Ownership: the caller releases `*layout`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_layout(
    pool: *const kvlift_pool,
    layout: *mut *mut kvlift_layout,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(pool, "pool")?;
        let out = Out::new(layout, "layout")?;
        out.give(kvlift_layout(handle.pool.layout().clone()))
    })
}

/// Gives a new handle to the memory behind one of the layout's allocations.
///
/// Ownership: the caller releases `*memory`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` unless `allocation` is below `num_allocations`;
/// `KVLIFT_ERR_UNSUPPORTED` for a remote pool.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_memory(
    pool: *const kvlift_pool,
    allocation: u32,
    memory: *mut *mut kvlift_memory,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(pool, "pool")?;
        let out = Out::new(memory, "memory")?;
        let memory = memory_of(&handle.pool, allocation)?;
        out.give(kvlift_memory { memory, context: handle.context.clone() })
    })
}

fn memory_of(pool: &Pool, allocation: u32) -> Result<Arc<Memory>> {
    if pool.remote().is_some() {
        bail!(Unsupported, "pool is remote and has no memory here");
    }
    let memories = pool.memories();
    check_index("allocation", allocation, memories.len() as u32)?;
    Ok(memories[allocation as usize].clone())
}

/// Makes a pool over the caller's memory: `kvlift_memory_register` and `kvlift_pool_new` in one
/// call. `memories` has one range for each of the layout's allocations, in order.
///
/// Ownership: the caller releases `*pool`, and keeps the ranges allocated until
/// `kvlift_pool_unregister` has succeeded.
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
    // SAFETY: the header's contract covers the pointers, and the comment above demands that the
    // ranges stay allocated.
    guard(|| unsafe {
        let context = borrow(context, "context")?.0.clone();
        let layout = borrow(layout, "layout")?.0.clone();
        let storage = STORAGES.parse(storage, "storage")?;
        let out = Out::new(pool, "pool")?;
        Pool::check_memory_count(&layout, count)?;
        let views = borrow_array(memories, count, "memories")?;
        let memories = register_all(&context, storage, views)?;
        let pool = context.bind(layout, memories)?;
        out.give(kvlift_pool { pool, context })
    })
}

/// As `kvlift_memory_unregister`, for all of a pool's memories. Other pools over those memories
/// then refuse new work too.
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(pool, "pool")?;
        handle.context.unregister_pool(&handle.pool, timeout(timeout_ns))
    })
}

/// The caller keeps each range allocated until it is unregistered.
unsafe fn register_all(
    context: &Context,
    storage: Storage,
    views: &[kvlift_view],
) -> Result<Vec<Arc<Memory>>> {
    let mut registrar = Registrar::default();
    let mut memories = Vec::with_capacity(views.len());
    for (index, view) in views.iter().enumerate() {
        // SAFETY: the caller's contract is this call's.
        let registered = unsafe {
            context.register(&mut registrar, storage, view.address as u64, view.size as u64)
        };
        match registered {
            Ok(memory) => memories.push(memory),
            Err(Error::InvalidArgument(message)) => {
                bail!(InvalidArgument, "memories[{index}]: {message}")
            }
            Err(error) => return Err(error),
        }
    }
    Ok(memories)
}
