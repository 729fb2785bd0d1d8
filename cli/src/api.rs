//! Owning handles over the C API.

use anyhow::{Result, bail, ensure};
use kvlift::ffi::*;
use parking_lot::Mutex;
use serde::Serialize;
use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};

/// For strings that the library returns, which are never NULL and are valid when returned.
fn text(string: *const c_char) -> String {
    // SAFETY: the caller passes such a string.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}

fn check(status: kvlift_status) -> Result<()> {
    if status != KVLIFT_OK {
        bail!("{}", text(kvlift_last_error()));
    }
    Ok(())
}

/// Makes a call whose last argument is its output.
fn output<T>(mut value: T, call: impl FnOnce(&mut T) -> kvlift_status) -> Result<T> {
    check(call(&mut value))?;
    Ok(value)
}

pub fn version() -> String {
    text(kvlift_version())
}

pub fn heads_of_a_rank(kv_heads: u32, tp: u32) -> Result<u32> {
    let shard = kvlift_shard { tp, ..Default::default() };
    let empty = kvlift_range { start: 0, end: 0 };
    let mut share = kvlift_share { layers: empty, heads: empty };
    // SAFETY: both pointers come from references.
    check(unsafe { kvlift_shard_get_share(1, kv_heads, &shard, &mut share) })?;
    Ok(share.heads.end - share.heads.start)
}

macro_rules! handle {
    ($name:ident, $raw:ty, $release:ident) => {
        pub struct $name(*mut $raw);

        impl Drop for $name {
            fn drop(&mut self) {
                // SAFETY: this value owns the handle.
                unsafe { $release(self.0) }
            }
        }
    };
}
handle!(Context, kvlift_context, kvlift_context_release);
handle!(Layout, kvlift_layout, kvlift_layout_release);
handle!(Memory, kvlift_memory, kvlift_memory_release);
handle!(Peer, kvlift_peer, kvlift_peer_release);
handle!(Pool, kvlift_pool, kvlift_pool_release);
handle!(Request, kvlift_request, kvlift_request_release);

pub struct GpuInfo {
    pub name: String,
    pub details: kvlift_gpu_info,
}

/// A result, with the warnings that were logged while it was made.
pub struct Logged<T> {
    pub value: T,
    pub warnings: Vec<String>,
}

impl Context {
    pub fn new(device: u32) -> Result<Self> {
        Self::with_staging(device, 0)
    }

    pub fn with_staging(device: u32, staging_slot_bytes: u64) -> Result<Self> {
        Self::open(&kvlift_context_options { device, staging_slot_bytes, ..Default::default() })
    }

    /// A context that can have peers, on loopback.
    pub fn with_nixl(
        device: u32,
        transport: i32,
        preferences: &kvlift_preferences,
    ) -> Result<Self> {
        let nixl = &kvlift_nixl_options { transport, ..Default::default() };
        Self::open(&kvlift_context_options { device, preferences, nixl, ..Default::default() })
    }

    fn open(options: &kvlift_context_options) -> Result<Self> {
        // SAFETY: every pointer is NULL or comes from a reference.
        output(null_mut(), |out| unsafe { kvlift_context_new(options, out) }).map(Self)
    }

    pub fn info(&self) -> Result<kvlift_context_info> {
        // SAFETY: the handle is live.
        output(Default::default(), |out| unsafe { kvlift_context_get_info(self.0, out) })
    }

    pub fn gpu(&self) -> Result<GpuInfo> {
        // SAFETY: the handle is live.
        let info =
            output(Default::default(), |out| unsafe { kvlift_context_get_gpu_info(self.0, out) })?;
        Ok(GpuInfo { name: text(info.name), details: info })
    }

    pub fn allocate(&self, storage: i32, size: usize) -> Result<Memory> {
        // SAFETY: the handle is live.
        output(null_mut(), |out| unsafe { kvlift_memory_allocate(self.0, storage, size, out) })
            .map(Memory)
    }

    /// # Safety
    /// The range stays allocated while work on it is in flight.
    pub unsafe fn register(&self, storage: i32, address: u64, size: usize) -> Result<Memory> {
        // SAFETY: the handle is live, and the caller vouches for the range.
        output(null_mut(), |out| unsafe {
            kvlift_memory_register(self.0, storage, address as _, size, out)
        })
        .map(Memory)
    }

    pub fn register_file(&self, file: &File, offset: u64, size: u64) -> Result<Memory> {
        // SAFETY: the handle is live, and the library duplicates the descriptor.
        output(null_mut(), |out| unsafe {
            kvlift_memory_register_file(self.0, file.as_raw_fd(), offset, size, out)
        })
        .map(Memory)
    }

    /// Runs `work`, and collects the warnings that the context logs meanwhile.
    pub fn with_warnings<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Logged<T>> {
        type Warnings = Mutex<Vec<String>>;
        unsafe extern "C" fn record(warnings: *mut c_void, level: i32, message: *const c_char) {
            if level == KVLIFT_LOG_WARNING {
                // SAFETY: it is the list below, which outlives the callback.
                unsafe { &*warnings.cast::<Warnings>() }.lock().push(text(message));
            }
        }
        // It is freed only once the callback is gone, so a panic in `work` leaks it.
        let warnings = Box::into_raw(Box::<Warnings>::default());
        // SAFETY: the handle is live. Replacing a callback waits for its last call.
        unsafe {
            check(kvlift_context_set_log_callback(self.0, Some(record), warnings.cast()))?;
            let result = work();
            check(kvlift_context_set_log_callback(self.0, None, null_mut()))?;
            let warnings = Box::from_raw(warnings).into_inner();
            Ok(Logged { value: result?, warnings })
        }
    }

    pub fn allocate_pool(&self, layout: &Layout, storage: i32) -> Result<Pool> {
        // SAFETY: both handles are live.
        output(null_mut(), |out| unsafe { kvlift_pool_allocate(self.0, layout.0, storage, out) })
            .map(Pool)
    }

    /// Starts the transport for peers, as a first export does.
    pub fn start_peers(&self) -> Result<()> {
        let mut metadata = kvlift_metadata { data: null(), size: 0 };
        // SAFETY: the handle is live, and no pool is named.
        unsafe {
            check(kvlift_context_export(self.0, null(), 0, &mut metadata))?;
            kvlift_metadata_release(&mut metadata);
        }
        Ok(())
    }

    /// Serves the pool to peers for as long as it lives, and gives the metadata for them.
    pub fn export(&self, pool: &Pool) -> Result<Vec<u8>> {
        let mut metadata = kvlift_metadata { data: null(), size: 0 };
        // SAFETY: both handles are live, and the bytes are copied before they are released.
        unsafe {
            check(kvlift_context_export(self.0, &pool.0, 1, &mut metadata))?;
            let bytes = std::slice::from_raw_parts(metadata.data.cast(), metadata.size).to_vec();
            kvlift_metadata_release(&mut metadata);
            Ok(bytes)
        }
    }

    /// The pool of another process's `export`. It keeps the connection.
    pub fn import(&self, metadata: &[u8]) -> Result<Pool> {
        // SAFETY: the handle is live, and the bytes are borrowed.
        let peer = output(null_mut(), |out| unsafe {
            kvlift_peer_import(self.0, metadata.as_ptr().cast(), metadata.len(), out)
        })
        .map(Peer)?;
        // SAFETY: the handle is live.
        output(null_mut(), |out| unsafe { kvlift_peer_get_pool(peer.0, 0, out) }).map(Pool)
    }
}

impl Layout {
    pub fn new(config: &kvlift_layout_config) -> Result<Self> {
        // SAFETY: both pointers come from references.
        output(null_mut(), |out| unsafe { kvlift_layout_new(config, out) }).map(Self)
    }

    /// A layout of one role and one head. The planes' allocations are in order.
    pub fn from_layer_planes(
        planes: &[kvlift_plane],
        num_blocks: u32,
        page_size: u32,
    ) -> Result<Self> {
        let config = kvlift_planes_config {
            num_blocks,
            num_layers: planes.len().try_into()?,
            num_roles: 1,
            page_size,
            num_heads: 1,
            planes: planes.as_ptr(),
            num_allocations: planes.last().map_or(0, |plane| plane.allocation + 1),
            ..Default::default()
        };
        // SAFETY: every pointer is NULL or comes from a borrow, and there is a plane for each layer.
        output(null_mut(), |out| unsafe { kvlift_layout_from_planes(&config, out) }).map(Self)
    }
}

impl Memory {
    pub fn address(&self) -> Result<u64> {
        // SAFETY: the handle is live.
        output(Default::default(), |out| unsafe { kvlift_memory_get_info(self.0, out) })
            .map(|info| info.address as u64)
    }
}

impl Pool {
    pub fn new(layout: &Layout, memories: &[Memory]) -> Result<Self> {
        let handles: Vec<_> = memories.iter().map(|memory| memory.0).collect();
        // SAFETY: every handle is live.
        output(null_mut(), |out| unsafe {
            kvlift_pool_new(layout.0, handles.as_ptr(), handles.len(), out)
        })
        .map(Self)
    }

    pub fn block(&self, id: u32) -> Result<kvlift_view> {
        // SAFETY: the handle is live.
        output(kvlift_view { address: null_mut(), size: 0 }, |out| unsafe {
            kvlift_pool_get_block(self.0, id, out)
        })
    }

    pub fn blocks<'a>(&'a self, ids: &'a [u32]) -> Blocks<'a> {
        Blocks(
            kvlift_blocks {
                pool: self.0,
                ids: ids.as_ptr(),
                count: ids.len(),
                layers: null(),
                roles: null(),
                tokens: null(),
                heads: null(),
            },
            PhantomData,
        )
    }
}

/// How a transfer would run.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct RouteInfo {
    pub strategy: String,
    pub method: String,
    pub direct_io: bool,
}

/// A selection that borrows all it points to. Each call on it returns only when its work has
/// ended, and the command has one thread, so nothing else touches the blocks meanwhile.
#[derive(Clone, Copy)]
pub struct Blocks<'a>(kvlift_blocks, PhantomData<&'a ()>);

impl<'a> Blocks<'a> {
    pub fn layers(self, layers: &'a kvlift_range) -> Self {
        Self(kvlift_blocks { layers, ..self.0 }, PhantomData)
    }

    pub fn heads(self, heads: &'a kvlift_range) -> Self {
        Self(kvlift_blocks { heads, ..self.0 }, PhantomData)
    }

    /// The block at one index of the list of ids.
    pub fn only(self, entry: usize) -> Self {
        assert!(entry < self.0.count, "the entry is in the list");
        Self(kvlift_blocks { ids: self.0.ids.wrapping_add(entry), count: 1, ..self.0 }, PhantomData)
    }

    pub fn copy_to(self, dst: Blocks, preferences: &kvlift_preferences) -> Result<()> {
        self.copy_with_flags(dst, preferences, 0)
    }

    /// `flags` must not have `KVLIFT_FLAG_STREAM`.
    pub fn copy_with_flags(
        self,
        dst: Blocks,
        preferences: &kvlift_preferences,
        flags: u32,
    ) -> Result<()> {
        let options = kvlift_transfer_options { flags, preferences, ..Default::default() };
        // SAFETY: every pointer comes from a borrow, and the wait keeps the blocks undisturbed.
        output(null_mut(), |out| unsafe { kvlift_transfer(&self.0, &dst.0, &options, out) })
            .map(Request)?
            .wait()
    }

    /// Copies, with each block checked against its digest. Returns the indices of those that differ.
    pub fn copy_verified_to(self, dst: Blocks, expected: &[kvlift_digest]) -> Result<Vec<u32>> {
        assert_eq!(expected.len(), self.0.count, "there is one digest a block");
        let options =
            kvlift_transfer_options { expected_digests: expected.as_ptr(), ..Default::default() };
        // SAFETY: as in `copy_to`, and there are enough digests.
        output(null_mut(), |out| unsafe { kvlift_transfer(&self.0, &dst.0, &options, out) })
            .map(Request)?
            .mismatches()
    }

    /// # Safety
    /// `stream` is live. The blocks, and the room for one digest each, are left alone until the request ends.
    pub unsafe fn enqueue_to(
        self,
        dst: Blocks,
        preferences: &kvlift_preferences,
        stream: kvlift_stream,
        digests_out: *mut kvlift_digest,
    ) -> Result<Request> {
        let options = kvlift_transfer_options {
            flags: KVLIFT_FLAG_STREAM,
            stream,
            preferences,
            digests_out,
            ..Default::default()
        };
        // SAFETY: every other pointer comes from a borrow; the caller vouches for the rest.
        output(null_mut(), |out| unsafe { kvlift_transfer(&self.0, &dst.0, &options, out) })
            .map(Request)
    }

    pub fn route_to(self, dst: Blocks, preferences: &kvlift_preferences) -> Result<RouteInfo> {
        let options = kvlift_transfer_options { preferences, ..Default::default() };
        // SAFETY: every pointer comes from a borrow.
        let route = output(Default::default(), |out| unsafe {
            kvlift_route(&self.0, &dst.0, &options, out)
        })?;
        Ok(RouteInfo {
            strategy: text(kvlift_strategy_name(route.strategy)),
            method: text(kvlift_method_name(route.method)),
            direct_io: route.direct_io != 0,
        })
    }

    pub fn digests(self) -> Result<Vec<kvlift_digest>> {
        let digests = vec![kvlift_digest::default(); self.0.count];
        // SAFETY: there is room for one digest a block.
        output(digests, |out| unsafe { kvlift_checksum(&self.0, null(), out.as_mut_ptr()) })
    }
}

impl Request {
    pub fn wait(self) -> Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { kvlift_request_wait(self.0, KVLIFT_FOREVER) })
    }

    /// Waits. Any failure but a mismatch is an error.
    fn mismatches(self) -> Result<Vec<u32>> {
        let mut indices = null();
        let mut count = 0;
        // SAFETY: the handle is live, and its list is copied before it is released.
        unsafe {
            let status = kvlift_request_wait(self.0, KVLIFT_FOREVER);
            if status != KVLIFT_ERR_DIGEST_MISMATCH {
                check(status)?;
                return Ok(Vec::new());
            }
            check(kvlift_request_get_bad_blocks(self.0, &mut indices, &mut count))?;
            ensure!(count > 0, "a request failed with a mismatch, but names no bad block");
            Ok(std::slice::from_raw_parts(indices, count).to_vec())
        }
    }
}
