//! A whole route, and the one function that chooses it.

use super::digests::{Fork, GpuDigests};
use super::gpu::{GpuDirection, MethodChooser};
use super::path::{GpuCopy, Path, PathChooser};
use super::pipeline::{PipelineChooser, PipelineRoute};
use super::query::{Capabilities, NixlBackend, RouteQuery, Work};
use super::tier::Tier;
use crate::memory::Storage;
use crate::plan::copies::Plan;
use crate::sys::cuda::Stream;

pub struct Route {
    pub path: Path,
    /// The operation has ended when its call returns.
    pub blocking: bool,
    /// What carries the path out.
    pub executor: Executor,
    /// Present if the GPU hashes.
    pub gpu_digests: Option<GpuDigests>,
}

pub enum Executor {
    Host,
    Gpu(GpuCopy),
    /// The GPU hashes, and nothing moves.
    GpuChecksum,
    Nixl(NixlBackend),
    /// For whatever needs host threads and more than a plain copy.
    Pipeline(Box<PipelineRoute>),
}

impl Route {
    pub fn choose(query: &RouteQuery, plan: &Plan, capabilities: Capabilities) -> Self {
        let gpu_digests = gpu_digests(query, plan, capabilities);
        let hashed_on_cpu = query.needs_digests && gpu_digests.is_none();
        let paths = PathChooser {
            plan,
            tiers: query.pools().map(|pool| Tier::of(pool, query, capabilities)),
            capabilities,
            methods: method_chooser(query, capabilities, query.held_stream),
            hashed_on_cpu: hashed_on_cpu.then_some(query.listed),
            peer_in_place: query.peer_in_place,
        };
        let is_checksum = query.work == Work::Checksum;
        let path = if is_checksum { paths.choose_for_checksum() } else { paths.choose() };
        let blocking = query.preferences.force_blocking || must_block(query, path);
        let pipeline = |staged: bool| {
            // A blocking call's staging comes with a stream of its own.
            let stream = query.held_stream.filter(|_| !(blocking && staged));
            let methods = method_chooser(query, capabilities, stream);
            let chooser = PipelineChooser { query, paths: &paths, path, staged, methods };
            Executor::Pipeline(Box::new(chooser.choose()))
        };
        let executor = match path {
            Path::Host if hashed_on_cpu => pipeline(false),
            Path::Host => Executor::Host,
            // For the CPU to hash them, blocks that are copied within the GPU are fetched to the host.
            Path::Gpu(copy) if hashed_on_cpu => {
                pipeline(copy.direction == GpuDirection::DeviceToDevice)
            }
            Path::Gpu(_) if is_checksum => Executor::GpuChecksum,
            Path::Gpu(copy) => Executor::Gpu(copy),
            Path::Bounce(_) => pipeline(true),
            Path::File(path) => pipeline(path.staged),
            Path::Peer(path) => pipeline(path.staged),
            Path::NixlCopy => Executor::Nixl(NixlBackend::Ucx),
            Path::Gds { .. } => Executor::Nixl(NixlBackend::Gds),
        };
        Self { path, blocking, executor, gpu_digests }
    }

    /// Whether the bytes pass through staging in host memory, or through a slot on their way to a peer.
    pub fn is_staged(&self) -> bool {
        let Executor::Pipeline(pipeline) = &self.executor else { return false };
        pipeline.slot_bytes.is_some()
            || pipeline.peer_path().is_some_and(|path| !path.is_in_place())
    }
}

fn gpu_digests(query: &RouteQuery, plan: &Plan, capabilities: Capabilities) -> Option<GpuDigests> {
    if !query.needs_digests {
        return None;
    }
    let [src, dst] = query.ends;
    let fork =
        GpuDirection::between(src.pool.storage(), dst.pool.storage()).and_then(|direction| {
            Fork::choose(direction, &dst.selection, plan.bytes(), capabilities.staging_slot_bytes)
        });
    GpuDigests::choose(query.ends, query.listed, fork)
}

/// `stream` is the caller's stream that the GPU's work goes on, if it does.
fn method_chooser(
    query: &RouteQuery,
    capabilities: Capabilities,
    stream: Option<Stream>,
) -> MethodChooser {
    MethodChooser {
        wanted: query.preferences.gpu_method,
        batch_copy: capabilities.batch_copy && !stream.is_some_and(Stream::is_legacy),
        staging_slot_bytes: capabilities.staging_slot_bytes,
    }
}

/// Pageable memory blocks, as it does in CUDA. NIXL calls CUDA for device memory, so no stream may wait for it.
fn must_block(query: &RouteQuery, path: Path) -> bool {
    let has = |storage| query.pool_in(storage).is_some();
    has(Storage::Device)
        && (has(Storage::System) || matches!(path, Path::NixlCopy | Path::Gds { .. }))
}
