//! Preferences about routes.

use super::arguments::{
    Constants, Out, OutStruct, borrow_text, constants, extensible, read_struct,
};
use super::methods::{
    KVLIFT_METHOD_AUTOMATIC, KVLIFT_METHOD_COPY_ENGINE, KVLIFT_METHOD_KERNEL, KVLIFT_METHOD_STAGED,
};
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::plan::{GpuMethod, Policy, Preferences};
use std::ffi::c_char;

/// Use kvlift's own code between local memories and for files. Use NIXL for peers, and for
/// GPUDirect Storage if `allow_gds` is set.
pub const KVLIFT_POLICY_AUTOMATIC: i32 = 0;
/// Use kvlift's own code wherever it can do the work. So GPUDirect Storage is never tried.
pub const KVLIFT_POLICY_PREFER_NATIVE: i32 = 1;
/// Use NIXL wherever it can do the work: also for most file I/O, and for copies between local
/// memories that compute no digests.
pub const KVLIFT_POLICY_PREFER_NIXL: i32 = 2;

const POLICIES: Constants<Policy> = constants! {
    KVLIFT_POLICY_AUTOMATIC => Policy::Automatic,
    KVLIFT_POLICY_PREFER_NATIVE => Policy::PreferNative,
    KVLIFT_POLICY_PREFER_NIXL => Policy::PreferNixl,
};

const GPU_METHODS: Constants<GpuMethod> = constants! {
    KVLIFT_METHOD_AUTOMATIC => GpuMethod::Automatic,
    KVLIFT_METHOD_COPY_ENGINE => GpuMethod::CopyEngine,
    KVLIFT_METHOD_KERNEL => GpuMethod::Kernel,
    KVLIFT_METHOD_STAGED => GpuMethod::Staged,
};

/// Preferences change a transfer's route, but never which bytes arrive.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_preferences {
    pub struct_size: u32,
    /// One of `KVLIFT_POLICY_*`. In a context without NIXL, all three give the same routes.
    pub policy: i32,
    /// `KVLIFT_METHOD_AUTOMATIC`, or a method to use wherever it applies:
    /// `KVLIFT_METHOD_COPY_ENGINE`, `KVLIFT_METHOD_KERNEL` or `KVLIFT_METHOD_STAGED`.
    pub gpu_method: i32,
    /// 1 to make every route blocking, so that a transfer has ended when its call returns;
    /// otherwise 0.
    pub force_blocking: u32,
    /// 1 to try GPUDirect Storage between the GPU and files, which needs NIXL; otherwise 0. A route
    /// that uses it is blocking.
    pub allow_gds: u32,
    /// 1 to let NIXL access device memory directly in transfers with peers, instead of staging it
    /// through host memory; otherwise 0. It takes effect only if all of these hold:
    /// - It is set in the context's preferences, as well as in any that the transfer has.
    /// - `nixl.transport` is `KVLIFT_TRANSPORT_AUTOMATIC`.
    /// - `nixl.devices` has an RDMA adapter, or the context has `KVLIFT_POLICY_PREFER_NIXL`.
    /// - The transfer computes no digests, and does not use `KVLIFT_FLAG_STREAM`.
    /// - With the local transport, the peer has these settings too, and both pools are on a GPU.
    ///
    /// docs/peers.md says which CUDA calls can then deadlock, under "Device memory".
    pub allow_gpu_rdma: u32,
}
extensible!(kvlift_preferences, "KVLIFT_PREFERENCES_INIT");

impl kvlift_preferences {
    /// `pointer` is as for `read_struct`.
    unsafe fn read(pointer: *const Self) -> Result<Preferences> {
        // SAFETY: the caller's contract is this call's.
        let Self { policy, gpu_method, force_blocking, allow_gds, allow_gpu_rdma, .. } =
            unsafe { read_struct(pointer, "preferences") }?;

        Ok(Preferences {
            policy: POLICIES.parse(policy, "preferences.policy")?,
            gpu_method: GPU_METHODS.parse(gpu_method, "preferences.gpu_method")?,
            force_blocking: parse_bool(force_blocking, "force_blocking")?,
            allow_gds: parse_bool(allow_gds, "allow_gds")?,
            allow_gpu_rdma: parse_bool(allow_gpu_rdma, "allow_gpu_rdma")?,
        })
    }

    /// As `read`, but NULL gives `fallback`.
    pub(super) unsafe fn read_or(
        pointer: *const Self,
        fallback: Preferences,
    ) -> Result<Preferences> {
        // SAFETY: the caller's contract is this call's.
        if pointer.is_null() { Ok(fallback) } else { unsafe { Self::read(pointer) } }
    }

    pub(super) fn of(preferences: Preferences) -> Self {
        Self {
            policy: POLICIES.number(preferences.policy),
            gpu_method: GPU_METHODS.number(preferences.gpu_method),
            force_blocking: preferences.force_blocking.into(),
            allow_gds: preferences.allow_gds.into(),
            allow_gpu_rdma: preferences.allow_gpu_rdma.into(),
            ..Self::default()
        }
    }
}

fn parse_bool(value: u32, name: &str) -> Result<bool> {
    if value > 1 {
        bail!(InvalidArgument, "preferences.{name} is {value}, but must be 0 or 1");
    }
    Ok(value == 1)
}

/// Reads preferences from JSON such as {"gpu_method": "staged"}. A missing field takes its default.
///
/// Ownership: borrows `json`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_BAD_FORMAT` for malformed JSON, or an unknown field or value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_preferences_from_json(
    json: *const c_char,
    preferences: *mut kvlift_preferences,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let json = borrow_text(json, "json")?;
        let out = OutStruct::new(preferences, "preferences")?;
        out.write(kvlift_preferences::of(Preferences::from_json(json)?))
    })
}

/// Gives preferences as a string of JSON, which `kvlift_preferences_from_json` reads.
///
/// Ownership: the caller frees `*json` with `kvlift_string_release`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field that is not one of its allowed values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_preferences_to_json(
    preferences: *const kvlift_preferences,
    json: *mut *mut c_char,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let preferences = kvlift_preferences::read(preferences)?;
        let out = Out::new(json, "json")?;
        out.give_text(preferences.to_json()?)
    })
}
