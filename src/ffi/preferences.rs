use super::arguments::{
    Constants, Out, OutStruct, borrow_text, constants, extensible, read_struct,
};
use super::route::{
    KVLIFT_METHOD_AUTOMATIC, KVLIFT_METHOD_COPY_ENGINE, KVLIFT_METHOD_KERNEL, KVLIFT_METHOD_STAGED,
};
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::plan::{GpuMethod, Policy, Preferences};
use std::ffi::c_char;

/// Native paths between memories and to files; NIXL for peers, and for GPUDirect Storage if allowed.
pub const KVLIFT_POLICY_AUTOMATIC: i32 = 0;
/// Native paths wherever one exists.
pub const KVLIFT_POLICY_PREFER_NATIVE: i32 = 1;
/// NIXL wherever the context has it.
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

/// How transfers should run. No preference changes which bytes arrive.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_preferences {
    pub struct_size: u32,
    /// One of `KVLIFT_POLICY_*`. In a context without NIXL, all three give the native routes.
    pub policy: i32,
    /// `KVLIFT_METHOD_AUTOMATIC`, or `COPY_ENGINE`, `KERNEL` or `STAGED` to use that method
    /// wherever it applies.
    pub gpu_method: i32,
    /// 1 if a transfer must have ended when its call returns; otherwise 0.
    pub force_blocking: u32,
    /// 1 to try GPUDirect Storage between the GPU and files. Where it is used, the route is blocking.
    pub allow_gds: u32,
    /// 1 to let NIXL read and write device memory in place for peers, if `nixl.devices` has an RDMA
    /// adapter or the context prefers NIXL. The context needs it too, and the automatic transport.
    pub allow_gpu_rdma: u32,
}
extensible!(kvlift_preferences, "KVLIFT_PREFERENCES_INIT");

impl kvlift_preferences {
    /// `pointer` is as for `read_struct`.
    unsafe fn read(pointer: *const Self) -> Result<Preferences> {
        // SAFETY: the caller's contract is this call's.
        let Self { policy, gpu_method, force_blocking, allow_gds, allow_gpu_rdma, .. } =
            unsafe { read_struct(pointer, "preferences") }?;
        let switch = |value: u32, name: &str| match value {
            0 | 1 => Ok(value == 1),
            _ => bail!(InvalidArgument, "preferences.{name} is {value}, but must be 0 or 1"),
        };
        Ok(Preferences {
            policy: POLICIES.parse(policy, "preferences.policy")?,
            gpu_method: GPU_METHODS.parse(gpu_method, "preferences.gpu_method")?,
            force_blocking: switch(force_blocking, "force_blocking")?,
            allow_gds: switch(allow_gds, "allow_gds")?,
            allow_gpu_rdma: switch(allow_gpu_rdma, "allow_gpu_rdma")?,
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
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (json, out) =
            unsafe { (borrow_text(json, "json")?, OutStruct::new(preferences, "preferences")?) };
        out.write(kvlift_preferences::of(Preferences::from_json(json)?))
    })
}

/// Prints preferences as JSON.
///
/// Ownership: the caller frees `*json` with `kvlift_string_release`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_INVALID_ARGUMENT` for a field that is not one of its allowed values.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_preferences_to_json(
    preferences: *const kvlift_preferences,
    json: *mut *mut c_char,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (preferences, out) =
            unsafe { (kvlift_preferences::read(preferences)?, Out::new(json, "json")?) };
        out.give_text(preferences.to_json()?)
    })
}
