//! Owning handles over the C API.

use anyhow::{Result, bail};
use kvlift::ffi::*;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ptr::{self, null, null_mut};

/// For strings that the library returns, which are never NULL and are valid when returned.
fn text(string: *const c_char) -> String {
    // SAFETY: as the comment above says.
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
    check(call(&mut value)).map(|()| value)
}

pub fn version() -> String {
    text(kvlift_version())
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
handle!(Pool, kvlift_pool, kvlift_pool_release);
handle!(Request, kvlift_request, kvlift_request_release);

impl Context {
    pub fn new(device: u32) -> Result<Self> {
        let options = kvlift_context_options { device, ..Default::default() };
        // SAFETY: both pointers are to locals.
        output(null_mut(), |out| unsafe { kvlift_context_new(&options, out) }).map(Self)
    }

    pub fn info(&self) -> Result<kvlift_context_info> {
        // SAFETY: the handle is live.
        output(Default::default(), |out| unsafe { kvlift_context_get_info(self.0, out) })
    }

    /// The GPU's name, and the rest of what is known about it.
    pub fn gpu(&self) -> Result<(String, kvlift_gpu_info)> {
        // SAFETY: the handle is live.
        let info =
            output(Default::default(), |out| unsafe { kvlift_context_get_gpu_info(self.0, out) })?;
        Ok((text(info.name), info))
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

    pub fn allocate_pool(&self, layout: &Layout, storage: i32) -> Result<Pool> {
        // SAFETY: both handles are live.
        output(null_mut(), |out| unsafe { kvlift_pool_allocate(self.0, layout.0, storage, out) })
            .map(Pool)
    }
}

impl Layout {
    pub fn new(config: &kvlift_layout_config) -> Result<Self> {
        // SAFETY: both pointers come from references.
        output(null_mut(), |out| unsafe { kvlift_layout_new(config, out) }).map(Self)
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
        let (layers, roles, tokens, heads) = (null(), null(), null(), null());
        Blocks(
            kvlift_blocks {
                pool: self.0,
                ids: ids.as_ptr(),
                count: ids.len(),
                layers,
                roles,
                tokens,
                heads,
            },
            PhantomData,
        )
    }
}

/// A selection that borrows all it points to. Each call on it returns only when its work has
/// ended, and the command has one thread, so nothing else touches the blocks meanwhile.
#[derive(Clone, Copy)]
pub struct Blocks<'a>(kvlift_blocks, PhantomData<&'a ()>);

impl<'a> Blocks<'a> {
    pub fn layers(self, layers: &'a kvlift_range) -> Self {
        Self(kvlift_blocks { layers, ..self.0 }, PhantomData)
    }

    pub fn copy_to(self, dst: Blocks, preferences: &kvlift_preferences) -> Result<()> {
        let options = kvlift_transfer_options { preferences, ..Default::default() };
        // SAFETY: every pointer comes from a borrow, and the wait keeps the blocks undisturbed.
        output(null_mut(), |out| unsafe { kvlift_transfer(&self.0, &dst.0, &options, out) })
            .map(Request)?
            .wait()
    }

    /// # Safety
    /// `stream` is live, and is synchronised before the blocks are used or freed.
    pub unsafe fn enqueue_to(
        self,
        dst: Blocks,
        preferences: &kvlift_preferences,
        stream: kvlift_stream,
    ) -> Result<()> {
        let options = kvlift_transfer_options {
            flags: KVLIFT_FLAG_STREAM,
            stream,
            preferences,
            ..Default::default()
        };
        // SAFETY: every pointer comes from a borrow; the rest is the caller's word.
        check(unsafe { kvlift_transfer(&self.0, &dst.0, &options, ptr::null_mut()) })
    }

    /// The names of the strategy and the method.
    pub fn route_to(
        self,
        dst: Blocks,
        preferences: &kvlift_preferences,
    ) -> Result<(String, String)> {
        let options = kvlift_transfer_options { preferences, ..Default::default() };
        // SAFETY: every pointer comes from a borrow.
        let route = output(Default::default(), |out| unsafe {
            kvlift_route(&self.0, &dst.0, &options, out)
        })?;
        Ok((text(kvlift_strategy_name(route.strategy)), text(kvlift_method_name(route.method))))
    }

    pub fn digests(self) -> Result<Vec<kvlift_digest>> {
        let digests = vec![kvlift_digest::default(); self.0.count];
        // SAFETY: there is room for one digest a block.
        output(digests, |out| unsafe { kvlift_checksum(&self.0, null(), out.as_mut_ptr()) })
    }
}

impl Request {
    fn wait(self) -> Result<()> {
        // SAFETY: the handle is live.
        check(unsafe { kvlift_request_wait(self.0, KVLIFT_FOREVER) })
    }
}
