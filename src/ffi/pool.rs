use super::arguments::{Out, OutStruct, borrow, borrow_array, extensible, release};
use super::context::kvlift_context;
use super::layout::kvlift_layout;
use super::memory::{STORAGES, kvlift_memory};
use super::status::{guard, kvlift_status};
use crate::context::Context;
use crate::error::{Result, bail};
use crate::layout::{Location, check_index};
use crate::memory::Pool;
use std::ffi::c_void;
use std::sync::Arc;

/// A layout bound to memory.
pub struct kvlift_pool {
    pub(super) pool: Arc<Pool>,
    pub(super) context: Arc<Context>,
}

impl Drop for kvlift_pool {
    fn drop(&mut self) {
        self.context.engine.collect();
    }
}

/// Contiguous bytes of a pool. The CPU can follow `address` only in system or pinned storage.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_view {
    pub address: *mut c_void,
    pub size: usize,
}

/// Names a block among all the pools of all workers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_block_descriptor {
    pub struct_size: u32,
    pub block_id: u32,
    pub block_set_id: u64,
    pub worker_id: u64,
    /// One of `KVLIFT_STORAGE_*`.
    pub storage: i32,
    /// For a remote pool, the storage that it has in its owner; otherwise as `storage`.
    pub owner_storage: i32,
}
extensible!(kvlift_block_descriptor, "KVLIFT_BLOCK_DESCRIPTOR_INIT");

impl kvlift_pool {
    fn view(&self, location: Location) -> Result<kvlift_view> {
        if self.pool.remote().is_some() {
            bail!(Unsupported, "pool is remote and has no addresses here");
        }
        if self.pool.file().is_some() {
            bail!(
                Unsupported,
                "pool is in a file and has no addresses: use kvlift_layout_get_region"
            );
        }
        Ok(kvlift_view {
            address: self.pool.address_of(location) as *mut c_void,
            size: location.size as usize,
        })
    }
}

/// Binds a layout to memories: one for each of its allocations, all of one context and storage.
///
/// Ownership: the caller releases `*pool`, which keeps the layout and the memories alive.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a wrong `count`, or a memory that is too small,
/// unregistered or unlike the first; `KVLIFT_ERR_OVERLAP` if two of them share used bytes;
/// `KVLIFT_ERR_UNSUPPORTED` if they are in different files; `KVLIFT_ERR_OUT_OF_RANGE` for too many pools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_new(
    layout: *const kvlift_layout,
    memories: *const *mut kvlift_memory,
    count: usize,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (layout, out) =
            unsafe { (borrow(layout, "layout")?.0.clone(), Out::new(pool, "pool")?) };
        Pool::check_memory_count(&layout, count)?;
        // SAFETY: the header's contract covers the array and each handle in it.
        let handles = unsafe {
            let listed = borrow_array(memories, count, "memories")?.iter().enumerate();
            listed
                .map(|(index, handle)| borrow(*handle, &format!("memories[{index}]")))
                .collect::<Result<Vec<_>>>()?
        };
        let context = handles[0].context.clone();
        if let Some(index) =
            handles.iter().position(|handle| !Arc::ptr_eq(&handle.context, &context))
        {
            bail!(InvalidArgument, "memories[{index}] belongs to another context than memories[0]");
        }
        let pool =
            context.bind(layout, handles.iter().map(|handle| handle.memory.clone()).collect())?;
        out.give(kvlift_pool { pool, context })
    })
}

/// Allocates what a layout needs, as `kvlift_memory_allocate` does, and binds the layout to it.
///
/// Ownership: the caller releases `*pool`. Its memory is freed once no handle or work uses it.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_MEMORY`; `KVLIFT_ERR_CUDA_UNAVAILABLE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_allocate(
    context: *const kvlift_context,
    layout: *const kvlift_layout,
    storage: i32,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the three pointers.
        let (context, layout, out) = unsafe {
            (
                borrow(context, "context")?.0.clone(),
                borrow(layout, "layout")?,
                Out::new(pool, "pool")?,
            )
        };
        let pool = context.allocate_pool(layout.0.clone(), STORAGES.parse(storage, "storage")?)?;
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
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(pool, "pool")?, Out::new(layout, "layout")?) };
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
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(pool, "pool")?, Out::new(memory, "memory")?) };
        if handle.pool.remote().is_some() {
            bail!(Unsupported, "pool is remote and has no memory here");
        }
        let memories = handle.pool.memories();
        check_index("allocation", allocation, memories.len() as u32)?;
        out.give(kvlift_memory {
            memory: memories[allocation as usize].clone(),
            context: handle.context.clone(),
        })
    })
}

/// Reports the address and size of one block's share of one layer and role.
///
/// Ownership: the view is valid while the pool's memory is.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block, layer or role that the pool lacks;
/// `KVLIFT_ERR_UNSUPPORTED` for a file or remote pool, or a region that is not contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_region(
    pool: *const kvlift_pool,
    block: u32,
    layer: u32,
    role: u32,
    view: *mut kvlift_view,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(pool, "pool")?, Out::new(view, "view")?) };
        out.write(handle.view(handle.pool.layout().region(block, layer, role)?)?)
    })
}

/// Reports the address and size of a whole block, padding left out.
///
/// Ownership: the view is valid while the pool's memory is.
/// Threads: any.
/// Errors: `KVLIFT_ERR_UNSUPPORTED` if the block is not contiguous, or is in a file or remote;
/// `KVLIFT_ERR_OUT_OF_RANGE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_block(
    pool: *const kvlift_pool,
    block: u32,
    view: *mut kvlift_view,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) = unsafe { (borrow(pool, "pool")?, Out::new(view, "view")?) };
        out.write(handle.view(handle.pool.layout().block(block)?)?)
    })
}

/// Reports a block's descriptor.
///
/// Ownership: borrows `pool`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block that the pool lacks.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_descriptor(
    pool: *const kvlift_pool,
    block: u32,
    descriptor: *mut kvlift_block_descriptor,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (handle, out) =
            unsafe { (borrow(pool, "pool")?, OutStruct::new(descriptor, "descriptor")?) };
        handle.pool.layout().check_block(block)?;
        let remote = handle.pool.remote();
        out.write(kvlift_block_descriptor {
            block_id: block,
            block_set_id: handle.pool.block_set_id(),
            worker_id: remote.map_or(handle.context.worker_id, |remote| remote.session.worker_id),
            owner_storage: STORAGES
                .number(remote.map_or(handle.pool.storage(), |remote| remote.owner_storage)),
            storage: STORAGES.number(handle.pool.storage()),
            ..Default::default()
        })
    })
}

/// Sets the id that descriptors report for this pool. By default it is unique within the context.
///
/// Ownership: borrows `pool`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_set_block_set_id(
    pool: *const kvlift_pool,
    block_set_id: u64,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        unsafe { borrow(pool, "pool") }?.pool.set_block_set_id(block_set_id);
        Ok(())
    })
}
