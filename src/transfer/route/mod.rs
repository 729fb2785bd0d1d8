//! Decides how a plan runs. Pure; `docs/performance.md` has the measurements behind each threshold.

mod file;
mod remote;

use file::has_plain_runs;
pub use file::{FileEngine, FilePath};
pub use remote::{LONG_PEER_CHUNK, LONGEST_PEER_CHUNK, PEER_CHUNK, RemotePath};

use super::plan::{End, Plan, Source};
use super::preferences::{GpuMethod, Preferences};
use crate::memory::{Reach, Storage};
use crate::sys::disk::Alignment;

/// Which of a copy's ends are on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

impl Link {
    /// `None` unless one end is the GPU, and it can reach the other.
    pub fn between(src: Storage, dst: Storage) -> Option<Self> {
        match (src, dst) {
            (Storage::Pinned, Storage::Device) => Some(Self::HostToDevice),
            (Storage::Device, Storage::Pinned) => Some(Self::DeviceToHost),
            (Storage::Device, Storage::Device) => Some(Self::DeviceToDevice),
            _ => None,
        }
    }

    pub fn host_end(self) -> Option<End> {
        match self {
            Self::HostToDevice => Some(End::Src),
            Self::DeviceToHost => Some(End::Dst),
            Self::DeviceToDevice => None,
        }
    }
}

/// How bytes move between the GPU and memory that it can reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    CopyEngine,
    Kernel,
    /// A kernel between the pool and a buffer on the GPU, and the copy engine across the link.
    Staged,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    Host,
    Gpu(Link, Method),
    /// Between the GPU and host memory, through a pinned buffer.
    Bounce(Link),
    File(FilePath),
    /// Between memories, through NIXL.
    NixlCopy,
    /// Between the GPU and a file, through NIXL's GPUDirect Storage backend.
    Gds {
        writes: bool,
    },
    Remote(RemotePath),
}

/// One end of a route.
#[derive(Clone, Copy, Debug)]
pub struct Tier {
    pub storage: Storage,
    /// For a file pool that uses direct I/O.
    pub direct: Option<Alignment>,
    /// With direct I/O, shorter runs are gathered into spans of sectors.
    pub shortest_plain_run: u64,
    /// On a route with a peer.
    pub reach: Reach,
    /// Device memory, ours or a peer's.
    pub on_gpu: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub path: Path,
    /// The transfer has ended when its call returns.
    pub blocking: bool,
    pub hashed_on_cpu: bool,
    /// Present if host threads read or write a file.
    pub file_engine: Option<FileEngine>,
}

/// What a transfer's options ask of its route.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// The end whose blocks the CPU hashes, if it does.
    pub hashed_on_cpu: Option<End>,
    /// A peer may go on using our pool after the request has failed.
    pub peer_in_place: bool,
}

/// What is both there and, by the preferences, wanted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// The driver has the batch call, and the stream takes it.
    pub batch_copy: bool,
    pub io_uring: bool,
    pub nixl_files: bool,
    pub nixl_copies: bool,
    pub gds: bool,
    pub staging_slot_bytes: u64,
}

/// Runs this long keep the copy engine at 95% of the link: in a batch, and one call each.
const LONG_BATCHED_RUN: u64 = 512 << 10;
const LONG_SINGLE_RUN: u64 = 2 << 20;
/// Staging needs less: the driver takes in one slot's batch while the last one is being copied.
const STAGED_BATCHED_RUN: u64 = 64 << 10;
/// On the GPU itself, the gap between two copies is worth megabytes.
const LONG_DEVICE_RUN: u64 = 128 << 20;
/// Up to here one narrow kernel ends sooner than a kernel and a copy do.
const SMALL_JOB: u64 = 4 << 20;

impl Route {
    pub fn choose(
        plan: &Plan,
        tiers: [Tier; 2],
        preferences: Preferences,
        abilities: Abilities,
        needs: Needs,
    ) -> Self {
        // Digests of the destination are of the bytes delivered, even if the source is being written.
        // If the CPU cannot read that destination, it hashes a private copy on its way there.
        let private_copy = needs.hashed_on_cpu == Some(End::Dst) && tiers[0].storage.is_host();
        let gpu =
            |link| Path::Gpu(link, Method::choose(plan, link, preferences.gpu_method, abilities));
        // Another writer's span may cover a short run, and only our threads take the lock for that.
        let needs_lock =
            tiers[1].storage == Storage::File && !has_plain_runs(plan, tiers, End::Dst);
        let gds = abilities.gds && !needs_lock;
        let path = match (tiers[0].storage, tiers[1].storage) {
            (Storage::Remote, _) | (_, Storage::Remote) => {
                Path::Remote(RemotePath::choose(plan, tiers, private_copy, needs.peer_in_place))
            }
            (_, dst) if gds => Path::Gds { writes: dst == Storage::File },
            _ if abilities.nixl_copies => Path::NixlCopy,
            (Storage::File, _) | (_, Storage::File) => {
                Path::File(FilePath::choose(plan, tiers, abilities, private_copy))
            }
            (Storage::System | Storage::Pinned, Storage::System | Storage::Pinned) => Path::Host,
            (Storage::System, Storage::Device) => Path::Bounce(Link::HostToDevice),
            (Storage::Device, Storage::System) => Path::Bounce(Link::DeviceToHost),
            (Storage::Pinned, Storage::Device) if private_copy => Path::Bounce(Link::HostToDevice),
            (Storage::Pinned, Storage::Device) => gpu(Link::HostToDevice),
            (Storage::Device, Storage::Pinned) => gpu(Link::DeviceToHost),
            (Storage::Device, Storage::Device) => gpu(Link::DeviceToDevice),
        };
        // NIXL calls CUDA for device memory, so no stream may wait for it then.
        let has = |storage| tiers.iter().any(|tier| tier.storage == storage);
        let blocks = has(Storage::Device)
            && (has(Storage::System) || matches!(path, Path::NixlCopy | Path::Gds { .. }));
        Self {
            path,
            blocking: preferences.force_blocking || blocks,
            hashed_on_cpu: needs.hashed_on_cpu.is_some(),
            file_engine: FileEngine::choose(plan, tiers, abilities).filter(|_| !gds),
        }
    }

    pub fn hops(self) -> u32 {
        1 + u32::from(match self.path {
            Path::Remote(path) => !path.is_in_place(),
            _ => self.uses_host_staging(),
        })
    }

    /// For the CPU to hash them, blocks that are copied within the GPU are fetched to the host.
    pub fn uses_host_staging(self) -> bool {
        match self.path {
            Path::Host | Path::NixlCopy | Path::Gds { .. } => false,
            Path::Remote(path) => path.staged,
            Path::Gpu(link, _) => self.hashed_on_cpu && link == Link::DeviceToDevice,
            Path::Bounce(_) => true,
            Path::File(path) => path.staged,
        }
    }
}

impl Method {
    pub fn choose(plan: &Plan, link: Link, wanted: GpuMethod, abilities: Abilities) -> Self {
        match (wanted, link.host_end()) {
            _ if plan.source != Source::Memory => Self::Kernel,
            (GpuMethod::CopyEngine, _) => Self::CopyEngine,
            (GpuMethod::Kernel, _) | (GpuMethod::Staged, None) => Self::Kernel,
            (GpuMethod::Staged, Some(_)) => Self::Staged,
            (GpuMethod::Automatic, None) if has_long_runs(plan, LONG_DEVICE_RUN) => {
                Self::CopyEngine
            }
            (GpuMethod::Automatic, None) => Self::Kernel,
            (GpuMethod::Automatic, Some(host)) => Self::across_link(plan, host, abilities),
        }
    }

    fn across_link(plan: &Plan, host: End, abilities: Abilities) -> Self {
        let (long_run, staged_run) = match abilities.batch_copy {
            true => (LONG_BATCHED_RUN, STAGED_BATCHED_RUN),
            false => (LONG_SINGLE_RUN, LONG_SINGLE_RUN),
        };
        if has_long_runs(plan, long_run) {
            return Self::CopyEngine;
        }
        // Misalignment narrows a kernel's accesses, and slows it across the link in proportion.
        let widths = plan
            .copies
            .iter()
            .flat_map(|copy| [&copy.src, &copy.dst].map(|side| copy.access_width(side)));
        let worth = plan.bytes().saturating_mul(16 / widths.min().unwrap_or(16));
        let staged_runs = || plan.staged_run_count(host, abilities.staging_slot_bytes);
        if worth > SMALL_JOB && worth / staged_runs() >= staged_run {
            Self::Staged
        } else {
            Self::Kernel
        }
    }
}

fn has_long_runs(plan: &Plan, long_run: u64) -> bool {
    let runs = plan.run_count();
    runs <= 1 || plan.bytes() / runs >= long_run
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transfer::plan::{Side, Strided};

    /// 64 planes from a layer-separate pool, every other block, to a fully contiguous one.
    fn offload(region: u64, blocks: u32, host_id_step: u32) -> Plan {
        let side = |id_step: u32, plane_step: u64, block_stride| Side {
            ids: (0..blocks).map(|block| block * id_step).collect(),
            planes: (0..64).map(|plane| plane * plane_step).collect(),
            block_stride,
            strides: [0, 0],
        };
        let (src, dst) = (side(2, 1 << 40, region), side(host_id_step, region, 64 * region));
        Plan {
            source: Source::Memory,
            copies: vec![Strided { counts: [1, 1], run: region, src, dst }],
        }
    }

    fn method(plan: &Plan, link: Link, batch_copy: bool) -> Method {
        Method::choose(
            plan,
            link,
            GpuMethod::Automatic,
            Abilities { batch_copy, staging_slot_bytes: 16 << 20, ..Default::default() },
        )
    }

    #[test]
    fn the_method_follows_the_length_of_runs() {
        let down = |plan, batch_copy| method(&plan, Link::DeviceToHost, batch_copy);
        assert_eq!(down(offload(2 << 20, 2, 2), false), Method::CopyEngine);
        assert_eq!(down(offload(1 << 20, 2, 2), true), Method::CopyEngine);
        assert_eq!(down(offload(1 << 20, 2, 2), false), Method::Staged);
        assert_eq!(down(offload(32 << 10, 128, 2), true), Method::Staged);
        assert_eq!(down(offload(1 << 10, 4096, 1), true), Method::Staged);
        assert_eq!(down(offload(1 << 10, 4096, 2), true), Method::Staged);
        assert_eq!(down(offload(1 << 10, 4096, 2), false), Method::Kernel, "too many calls");
        assert_eq!(down(offload(256, 4096, 2), true), Method::Kernel, "short runs on the host too");
        assert_eq!(down(offload(255, 4096, 2), true), Method::Staged, "too narrow for the link");
        assert_eq!(down(offload(32 << 10, 1, 1), true), Method::Kernel, "a small job");
        assert_eq!(method(&offload(2 << 20, 2, 2), Link::DeviceToDevice, true), Method::Kernel);
    }

    #[test]
    fn gpudirect_storage_writes_no_run_that_needs_a_lock() {
        let tier = |storage, direct| Tier {
            storage,
            direct,
            shortest_plain_run: 1 << 20,
            reach: Reach::Staged,
            on_gpu: storage == Storage::Device,
        };
        let direct = Some(Alignment { sector: 512, memory: 512 });
        let tiers = [tier(Storage::Device, None), tier(Storage::File, direct)];
        let abilities = Abilities { gds: true, staging_slot_bytes: 16 << 20, ..Default::default() };
        let needs = Needs { hashed_on_cpu: None, peer_in_place: false };
        let route = |region| {
            Route::choose(&offload(region, 2, 2), tiers, Default::default(), abilities, needs)
        };
        assert_eq!(route(1 << 20).path, Path::Gds { writes: true });
        assert_eq!(route(512).path, Path::File(FilePath { writes: true, staged: true }));
        assert_eq!(route(512).file_engine, Some(FileEngine::Threads));
    }
}
