//! The address and the descriptor of one block of a pool.

use super::arguments::{Out, OutStruct, borrow, extensible};
use super::handles::kvlift_pool;
use super::memory::STORAGES;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::Location;
use crate::memory::Pool;
use std::ffi::c_void;

/// A contiguous range of memory. The CPU can dereference `address` only in system or pinned
/// storage.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_view {
    pub address: *mut c_void,
    pub size: usize,
}

/// Identifies a block among all the pools of all workers.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_block_descriptor {
    pub struct_size: u32,
    /// The block's index in its pool.
    pub block_id: u32,
    /// Identifies the pool within its context; see `kvlift_pool_set_block_set_id`.
    pub block_set_id: u64,
    /// The `worker_id` of the context that owns the pool. For a remote pool, that is the peer's.
    pub worker_id: u64,
    /// One of `KVLIFT_STORAGE_*`.
    pub storage: i32,
    /// For a remote pool, the storage that it has in the peer; otherwise the same as `storage`.
    pub owner_storage: i32,
}
extensible!(kvlift_block_descriptor, "KVLIFT_BLOCK_DESCRIPTOR_INIT");

/// Reports the address and size of a region: the part of one block that belongs to one layer and
/// role. If the layer lacks that role, the address is NULL and the size is 0.
///
/// Ownership: the view is valid while the pool's memory is.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block, layer or role beyond the layout's counts;
/// `KVLIFT_ERR_UNSUPPORTED` for a file or remote pool, or a region that is not contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_region(
    pool: *const kvlift_pool,
    block: u32,
    layer: u32,
    role: u32,
    view: *mut kvlift_view,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let pool = &borrow(pool, "pool")?.pool;
        let out = Out::new(view, "view")?;
        let location = pool.layout().region(block, layer, role)?;
        out.write(view_of(pool, location)?)
    })
}

/// Reports the address and size of a whole block, not counting its padding. The layout's planes
/// give the order of the cells in it.
///
/// Ownership: the view is valid while the pool's memory is.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a block that the pool lacks; `KVLIFT_ERR_UNSUPPORTED` for
/// a file or remote pool, or a block that is not contiguous.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_pool_get_block(
    pool: *const kvlift_pool,
    block: u32,
    view: *mut kvlift_view,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let pool = &borrow(pool, "pool")?.pool;
        let out = Out::new(view, "view")?;
        let location = pool.layout().block(block)?;
        out.write(view_of(pool, location)?)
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
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let handle = borrow(pool, "pool")?;
        let out = OutStruct::new(descriptor, "descriptor")?;
        out.write(describe(handle, block)?)
    })
}

/// Sets the `block_set_id` that this pool's block descriptors report. By default, each pool has one
/// that is unique within its context.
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

fn view_of(pool: &Pool, location: Location) -> Result<kvlift_view> {
    if pool.remote().is_some() {
        bail!(Unsupported, "pool is remote and has no addresses here");
    }
    if pool.file().is_some() {
        bail!(Unsupported, "pool is in a file and has no addresses: use kvlift_layout_get_region");
    }
    let address = if location.size == 0 { 0 } else { pool.address_of(location) };
    Ok(kvlift_view { address: address as *mut c_void, size: location.size as usize })
}

fn describe(
    kvlift_pool { pool, context }: &kvlift_pool,
    block: u32,
) -> Result<kvlift_block_descriptor> {
    pool.layout().check_block(block)?;
    let storage = STORAGES.number(pool.storage());
    let mut descriptor = kvlift_block_descriptor {
        block_id: block,
        block_set_id: pool.block_set_id(),
        worker_id: context.worker_id,
        storage,
        owner_storage: storage,
        ..Default::default()
    };
    if let Some(remote) = pool.remote() {
        descriptor.worker_id = remote.session.worker_id;
        descriptor.owner_storage = STORAGES.number(remote.owner_storage);
    }
    Ok(descriptor)
}
