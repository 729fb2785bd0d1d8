use super::arguments::{OutStruct, extensible};
use super::blocks::kvlift_blocks;
use super::status::{guard, kvlift_status};
use super::transfer::{kvlift_transfer_options, read_transfer};
use crate::transfer::{Link, Method, Path, Route};
use std::ffi::c_char;

/// Between system or pinned memories.
pub const KVLIFT_STRATEGY_MEMCPY: i32 = 1;
pub const KVLIFT_STRATEGY_CUDA_ASYNC_H2D: i32 = 2;
pub const KVLIFT_STRATEGY_CUDA_ASYNC_D2H: i32 = 3;
pub const KVLIFT_STRATEGY_CUDA_ASYNC_D2D: i32 = 4;
pub const KVLIFT_STRATEGY_CUDA_BLOCKING_H2D: i32 = 5;
pub const KVLIFT_STRATEGY_CUDA_BLOCKING_D2H: i32 = 6;
pub const KVLIFT_STRATEGY_CUDA_BLOCKING_D2D: i32 = 7;

/// As a preference: choose by the size of the job and of its runs. No route reports it.
pub const KVLIFT_METHOD_AUTOMATIC: i32 = 0;
/// Merged runs go to the GPU's copy engine, which takes no SMs.
pub const KVLIFT_METHOD_COPY_ENGINE: i32 = 1;
/// One kernel reads the source and writes the destination; across the link it takes eight SMs.
pub const KVLIFT_METHOD_KERNEL: i32 = 2;
/// A kernel gathers into or scatters from staging on the GPU, and the copy engine crosses the link.
pub const KVLIFT_METHOD_STAGED: i32 = 3;
/// The CPU copies, on several threads if the job is large.
pub const KVLIFT_METHOD_CPU: i32 = 4;
/// Two hops: the CPU between system memory and pinned staging, and the GPU from there.
pub const KVLIFT_METHOD_BOUNCE: i32 = 5;

/// What a transfer would do.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_route_info {
    pub struct_size: u32,
    /// One of `KVLIFT_STRATEGY_*`.
    pub strategy: i32,
    /// One of `KVLIFT_METHOD_*`. `STAGED` falls back to `KERNEL` at submit if no lane is free.
    pub method: i32,
    /// 2 if the bytes pass through pinned staging on their way; otherwise 1.
    pub hops: u32,
    /// 1 if the transfer has ended when its call returns.
    pub blocking: u32,
    pub reserved: u32,
    pub bytes: u64,
    /// How many contiguous copies the bytes make, with neighbours merged.
    pub runs: u64,
}
extensible!(kvlift_route_info, "KVLIFT_ROUTE_INFO_INIT");

fn strategy(route: Route) -> i32 {
    let (Path::Gpu(link, _) | Path::Bounce(link)) = route.path else {
        return KVLIFT_STRATEGY_MEMCPY;
    };
    match (link, route.blocking) {
        (Link::HostToDevice, false) => KVLIFT_STRATEGY_CUDA_ASYNC_H2D,
        (Link::DeviceToHost, false) => KVLIFT_STRATEGY_CUDA_ASYNC_D2H,
        (Link::DeviceToDevice, false) => KVLIFT_STRATEGY_CUDA_ASYNC_D2D,
        (Link::HostToDevice, true) => KVLIFT_STRATEGY_CUDA_BLOCKING_H2D,
        (Link::DeviceToHost, true) => KVLIFT_STRATEGY_CUDA_BLOCKING_D2H,
        (Link::DeviceToDevice, true) => KVLIFT_STRATEGY_CUDA_BLOCKING_D2D,
    }
}

fn method_and_hops(route: Route) -> (i32, u32) {
    match route.path {
        Path::Host => (KVLIFT_METHOD_CPU, 1),
        Path::Gpu(_, Method::CopyEngine) => (KVLIFT_METHOD_COPY_ENGINE, 1),
        Path::Gpu(_, Method::Kernel) => (KVLIFT_METHOD_KERNEL, 1),
        Path::Gpu(_, Method::Staged) => (KVLIFT_METHOD_STAGED, 1),
        Path::Bounce(_) => (KVLIFT_METHOD_BOUNCE, 2),
    }
}

/// Reports what `kvlift_transfer` would do with the same arguments, and moves nothing.
///
/// Ownership: borrows everything.
/// Threads: any.
/// Errors: those with which `kvlift_transfer` would refuse the blocks and options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_route(
    src: *const kvlift_blocks,
    dst: *const kvlift_blocks,
    options: *const kvlift_transfer_options,
    info: *mut kvlift_route_info,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers the four pointers.
        let ((_, operation), out) =
            unsafe { (read_transfer(src, dst, options)?, OutStruct::new(info, "info")?) };
        let (route, plan) = (operation.route()?, operation.plan());
        let (method, hops) = method_and_hops(route);
        out.write(kvlift_route_info {
            strategy: strategy(route),
            method,
            hops,
            blocking: route.blocking.into(),
            bytes: plan.bytes(),
            runs: plan.run_count(),
            ..Default::default()
        })
    })
}

/// Returns a strategy's name, such as "cuda_async_h2d".
///
/// Ownership: a static string.
/// Threads: any.
/// Errors: none; a number that is no strategy gives "unknown".
#[unsafe(no_mangle)]
pub extern "C" fn kvlift_strategy_name(strategy: i32) -> *const c_char {
    match strategy {
        KVLIFT_STRATEGY_MEMCPY => c"memcpy",
        KVLIFT_STRATEGY_CUDA_ASYNC_H2D => c"cuda_async_h2d",
        KVLIFT_STRATEGY_CUDA_ASYNC_D2H => c"cuda_async_d2h",
        KVLIFT_STRATEGY_CUDA_ASYNC_D2D => c"cuda_async_d2d",
        KVLIFT_STRATEGY_CUDA_BLOCKING_H2D => c"cuda_blocking_h2d",
        KVLIFT_STRATEGY_CUDA_BLOCKING_D2H => c"cuda_blocking_d2h",
        KVLIFT_STRATEGY_CUDA_BLOCKING_D2D => c"cuda_blocking_d2d",
        _ => c"unknown",
    }
    .as_ptr()
}

/// Returns a method's name, such as "copy_engine".
///
/// Ownership: a static string.
/// Threads: any.
/// Errors: none; a number that is no method gives "unknown".
#[unsafe(no_mangle)]
pub extern "C" fn kvlift_method_name(method: i32) -> *const c_char {
    match method {
        KVLIFT_METHOD_AUTOMATIC => c"automatic",
        KVLIFT_METHOD_COPY_ENGINE => c"copy_engine",
        KVLIFT_METHOD_KERNEL => c"kernel",
        KVLIFT_METHOD_STAGED => c"staged",
        KVLIFT_METHOD_CPU => c"cpu",
        KVLIFT_METHOD_BOUNCE => c"bounce",
        _ => c"unknown",
    }
    .as_ptr()
}
