use super::arguments::{Out, OutStruct, borrow, borrow_array, c_string, extensible, release};
use super::context::kvlift_context;
use super::pool::kvlift_pool;
use super::status::{guard, kvlift_status};
use crate::context::{Context, Peer};
use crate::error::bail;
use crate::peer::{MAX_METADATA_BYTES, Metadata};
use std::ffi::{CString, c_char, c_void};
use std::sync::Arc;

/// Another context, usually in another process, and the pools that it exported.
pub struct kvlift_peer {
    pub(super) peer: Peer,
    name: CString,
    pub(super) context: Arc<Context>,
}

/// The most bytes of metadata.
pub const KVLIFT_MAX_METADATA_SIZE: usize = 16777216;
const _: () = assert!(KVLIFT_MAX_METADATA_SIZE == MAX_METADATA_BYTES);

/// Bytes to pass to peers over a channel of your own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_metadata {
    pub data: *const c_void,
    pub size: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_peer_info {
    pub struct_size: u32,
    pub num_pools: u32,
    pub worker_id: u64,
    /// Unique to one life of the peer's context. Valid until the handle is released.
    pub name: *const c_char,
    /// 1 once the peer has been removed, has timed out or has been found dead; import it again.
    pub lost: u32,
    pub reserved: u32,
}
extensible!(kvlift_peer_info, "KVLIFT_PEER_INFO_INIT");

/// Lets peers read and write these pools, and describes them in `*metadata`. The first export or
/// import makes the context listen: by default on a Unix socket, for the same user only. A pool is
/// served until it is released or its memory is unregistered; keep out of the blocks that peers are
/// using. `count` may be 0, for notifications alone.
///
/// Ownership: the caller passes `*metadata` to `kvlift_metadata_release`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_NIXL_UNAVAILABLE`; `KVLIFT_ERR_NIXL`, as for a device that does not exist;
/// `KVLIFT_ERR_UNSUPPORTED` for a file or remote pool; `KVLIFT_ERR_OUT_OF_RANGE` past 1,024 pools.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_context_export(
    context: *const kvlift_context,
    pools: *const *mut kvlift_pool,
    count: usize,
    metadata: *mut kvlift_metadata,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and each handle in the array.
    guard(|| unsafe {
        let (context, out, mut listed) =
            (&borrow(context, "context")?.0, Out::new(metadata, "metadata")?, Vec::new());
        Metadata::check_pool_count(count)?;
        for (index, handle) in borrow_array(pools, count, "pools")?.iter().enumerate() {
            let handle = borrow(*handle, &format!("pools[{index}]"))?;
            if !Arc::ptr_eq(&handle.context, context) {
                bail!(InvalidArgument, "pools[{index}] belongs to another context");
            }
            listed.push(handle.pool.clone());
        }
        let bytes = Box::into_raw(context.export(&listed)?.into_boxed_slice());
        out.write(kvlift_metadata { data: bytes.cast(), size: bytes.len() })
    })
}

/// Frees what `kvlift_context_export` gave, and zeroes `*metadata`. The pools stay exported.
///
/// Ownership: takes the bytes. NULL and zeroed metadata are ignored.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_metadata_release(metadata: *mut kvlift_metadata) {
    // SAFETY: the caller passes back what the export made, unchanged.
    unsafe {
        if let Some(metadata) = metadata.as_mut().filter(|metadata| !metadata.data.is_null()) {
            drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(
                metadata.data as *mut u8,
                metadata.size,
            )));
            *metadata = kvlift_metadata { data: std::ptr::null(), size: 0 };
        }
    }
}

/// Connects to the context that exported `data`, and returns once it has answered. Import again
/// after a peer is lost: the same bytes if its context still lives, or else its new ones.
///
/// Ownership: the caller releases `*peer`. `data` is copied.
/// Threads: any.
/// Errors: `KVLIFT_ERR_BAD_FORMAT` for truncated, damaged or newer metadata; `KVLIFT_ERR_PEER` if it
/// cannot be reached, does not answer in time, or only one side uses the network;
/// `KVLIFT_ERR_NIXL_UNAVAILABLE`; `KVLIFT_ERR_NIXL`;
/// `KVLIFT_ERR_OUT_OF_RANGE` past `KVLIFT_MAX_METADATA_SIZE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_peer_import(
    context: *const kvlift_context,
    data: *const c_void,
    size: usize,
    peer: *mut *mut kvlift_peer,
) -> kvlift_status {
    // SAFETY: the header's contract covers the three pointers.
    guard(|| unsafe {
        let (context, out) = (borrow(context, "context")?.0.clone(), Out::new(peer, "peer")?);
        Metadata::check_size(size)?;
        let peer = context.import(borrow_array(data.cast(), size, "data")?)?;
        out.give(kvlift_peer { name: c_string(&peer.session.agent), peer, context })
    })
}

/// Describes a peer.
///
/// Ownership: borrows `peer`.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_peer_get_info(
    peer: *const kvlift_peer,
    info: *mut kvlift_peer_info,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (kvlift_peer { peer, name, .. }, out) =
            unsafe { (borrow(peer, "peer")?, OutStruct::new(info, "info")?) };
        out.write(kvlift_peer_info {
            num_pools: peer.pools.len() as u32,
            worker_id: peer.session.worker_id,
            name: name.as_ptr(),
            lost: peer.session.check().is_err().into(),
            ..Default::default()
        })
    })
}

/// Gives one of a peer's pools, in the order of its export, to use as one end of transfers.
///
/// Ownership: the caller releases `*pool`, which works on after the peer handle is released.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_peer_get_pool(
    peer: *const kvlift_peer,
    index: u32,
    pool: *mut *mut kvlift_pool,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (kvlift_peer { peer, context, .. }, out) =
            unsafe { (borrow(peer, "peer")?, Out::new(pool, "pool")?) };
        let Some(pool) = peer.pools.get(index as usize).cloned() else {
            bail!(OutOfRange, "index is {index}, but the peer exported {} pools", peer.pools.len());
        };
        out.give(kvlift_pool { pool, context: context.clone() })
    })
}

/// Makes a peer lost now: its requests in flight soon fail with `KVLIFT_ERR_PEER`, and so do new
/// ones. It does not stop that peer from using our pools.
///
/// Ownership: borrows `peer`; the caller still releases it and its pools.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_peer_remove(peer: *const kvlift_peer) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the pointer.
        unsafe { borrow(peer, "peer") }?.peer.session.lose("it was removed");
        Ok(())
    })
}

/// Releases a peer handle. The connection is kept for later imports, until either context goes.
///
/// Ownership: takes `peer`. NULL is ignored.
/// Threads: any; see "Freeing" above.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_peer_release(peer: *mut kvlift_peer) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(peer) }
}
