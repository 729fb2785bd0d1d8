use super::arguments::{OutStruct, extensible};
use super::blocks::kvlift_blocks;
use super::options::kvlift_transfer_options;
use super::status::{guard, kvlift_status};
use super::transfer::with_transfer;
use crate::error::Result;
use crate::memory::Pool;
use crate::plan::{FileEngine, FilePath, GpuCopy, GpuDirection, Method, Path, PeerPath, Route};
use crate::transfer::Operation;
use std::ffi::c_char;

/// Between system or pinned memories.
pub const KVLIFT_STRATEGY_MEMCPY: i32 = 1;
pub const KVLIFT_STRATEGY_CUDA_ASYNC_H2D: i32 = 2;
pub const KVLIFT_STRATEGY_CUDA_ASYNC_D2H: i32 = 3;
pub const KVLIFT_STRATEGY_CUDA_ASYNC_D2D: i32 = 4;
pub const KVLIFT_STRATEGY_CUDA_BLOCKING_H2D: i32 = 5;
pub const KVLIFT_STRATEGY_CUDA_BLOCKING_D2H: i32 = 6;
pub const KVLIFT_STRATEGY_CUDA_BLOCKING_D2D: i32 = 7;
/// Native I/O from a file to memory.
pub const KVLIFT_STRATEGY_FILE_READ: i32 = 8;
/// Native I/O to a file, from memory or from another file.
pub const KVLIFT_STRATEGY_FILE_WRITE: i32 = 9;

/// Through NIXL, from a file or a peer.
pub const KVLIFT_STRATEGY_NIXL_READ: i32 = 10;
/// Through NIXL, to a file or a peer, or between memories.
pub const KVLIFT_STRATEGY_NIXL_WRITE: i32 = 11;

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
/// File I/O through io_uring.
pub const KVLIFT_METHOD_IO_URING: i32 = 6;
/// File I/O on threads: it is buffered, in short runs or parts of sectors, or io_uring is not allowed.
pub const KVLIFT_METHOD_IO_THREADS: i32 = 7;
/// File I/O through NIXL's POSIX backend.
pub const KVLIFT_METHOD_POSIX: i32 = 8;
/// Between the GPU and a file through NIXL's GPUDirect Storage backend.
pub const KVLIFT_METHOD_GDS: i32 = 9;
/// We write through NIXL's UCX backend.
pub const KVLIFT_METHOD_UCX: i32 = 10;
/// A pull: we ask, and the owner writes through UCX. A read over TCP could crash the owner.
pub const KVLIFT_METHOD_OWNER_WRITES: i32 = 11;

/// What a transfer would do.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_route_info {
    pub struct_size: u32,
    /// One of `KVLIFT_STRATEGY_*`.
    pub strategy: i32,
    /// One of `KVLIFT_METHOD_*`. `STAGED` falls back to `KERNEL` at submit if no lane is free.
    pub method: i32,
    /// 2 if the bytes pass through staging in host memory, or are packed for a peer or by it; otherwise 1.
    pub hops: u32,
    /// 1 if the transfer has ended when its call returns.
    pub blocking: u32,
    /// 1 if the route has files, and all are accessed with `O_DIRECT`.
    pub direct_io: u32,
    pub bytes: u64,
    /// How many contiguous copies the bytes make, with neighbours merged.
    pub runs: u64,
}
extensible!(kvlift_route_info, "KVLIFT_ROUTE_INFO_INIT");

fn strategy(route: &Route) -> i32 {
    let by_nixl =
        |writes| if writes { KVLIFT_STRATEGY_NIXL_WRITE } else { KVLIFT_STRATEGY_NIXL_READ };
    match route.path {
        Path::Host => KVLIFT_STRATEGY_MEMCPY,
        Path::Gpu(GpuCopy { direction, .. }) | Path::Bounce(direction) => {
            cuda_strategy(direction, route.blocking)
        }
        Path::File(FilePath { writes, engine: FileEngine::Nixl, .. }) => by_nixl(writes),
        Path::File(FilePath { writes: false, .. }) => KVLIFT_STRATEGY_FILE_READ,
        Path::File(FilePath { writes: true, .. }) => KVLIFT_STRATEGY_FILE_WRITE,
        Path::NixlCopy => KVLIFT_STRATEGY_NIXL_WRITE,
        Path::Gds { writes } => by_nixl(writes),
        Path::Peer(path) => by_nixl(path.pushes),
    }
}

fn cuda_strategy(direction: GpuDirection, blocking: bool) -> i32 {
    match direction {
        GpuDirection::HostToDevice if blocking => KVLIFT_STRATEGY_CUDA_BLOCKING_H2D,
        GpuDirection::DeviceToHost if blocking => KVLIFT_STRATEGY_CUDA_BLOCKING_D2H,
        GpuDirection::DeviceToDevice if blocking => KVLIFT_STRATEGY_CUDA_BLOCKING_D2D,
        GpuDirection::HostToDevice => KVLIFT_STRATEGY_CUDA_ASYNC_H2D,
        GpuDirection::DeviceToHost => KVLIFT_STRATEGY_CUDA_ASYNC_D2H,
        GpuDirection::DeviceToDevice => KVLIFT_STRATEGY_CUDA_ASYNC_D2D,
    }
}

fn method(path: Path) -> i32 {
    match path {
        Path::Host => KVLIFT_METHOD_CPU,
        Path::Gpu(copy) => match copy.method {
            Method::CopyEngine => KVLIFT_METHOD_COPY_ENGINE,
            Method::Kernel => KVLIFT_METHOD_KERNEL,
            Method::Staged => KVLIFT_METHOD_STAGED,
        },
        Path::Bounce(_) => KVLIFT_METHOD_BOUNCE,
        Path::File(path) => match path.engine {
            FileEngine::Ring => KVLIFT_METHOD_IO_URING,
            FileEngine::Threads => KVLIFT_METHOD_IO_THREADS,
            FileEngine::Nixl => KVLIFT_METHOD_POSIX,
        },
        Path::Gds { .. } => KVLIFT_METHOD_GDS,
        Path::NixlCopy | Path::Peer(PeerPath { pushes: true, .. }) => KVLIFT_METHOD_UCX,
        Path::Peer(PeerPath { pushes: false, .. }) => KVLIFT_METHOD_OWNER_WRITES,
    }
}

fn describe(operation: &Operation) -> Result<kvlift_route_info> {
    operation.check_stream()?;
    let route = operation.route();
    let files: Vec<_> = operation.query().pools().into_iter().filter_map(Pool::file).collect();
    let direct_io = !files.is_empty() && files.iter().all(|file| file.direct.is_some());
    Ok(kvlift_route_info {
        strategy: strategy(route),
        method: method(route.path),
        hops: if route.is_staged() { 2 } else { 1 },
        blocking: route.blocking.into(),
        direct_io: direct_io.into(),
        bytes: operation.plan().bytes(),
        runs: operation.plan().run_count(),
        ..Default::default()
    })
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
    // SAFETY: the header's contract covers the four pointers.
    guard(|| unsafe {
        with_transfer(src, dst, options, |_, operation| {
            OutStruct::new(info, "info")?.write(describe(&operation)?)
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
        KVLIFT_STRATEGY_FILE_READ => c"file_read",
        KVLIFT_STRATEGY_FILE_WRITE => c"file_write",
        KVLIFT_STRATEGY_NIXL_READ => c"nixl_read",
        KVLIFT_STRATEGY_NIXL_WRITE => c"nixl_write",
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
        KVLIFT_METHOD_IO_URING => c"io_uring",
        KVLIFT_METHOD_IO_THREADS => c"io_threads",
        KVLIFT_METHOD_POSIX => c"posix",
        KVLIFT_METHOD_GDS => c"gds",
        KVLIFT_METHOD_UCX => c"ucx",
        KVLIFT_METHOD_OWNER_WRITES => c"owner_writes",

        _ => c"unknown",
    }
    .as_ptr()
}
