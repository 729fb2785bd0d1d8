//! Decides how the GPU moves bytes: by its copy engine, by a kernel, or by both through staging.

use crate::memory::Storage;
use crate::plan::copies::{Plan, Source};
use crate::plan::preferences::GpuMethod;
use crate::plan::strided::{End, Strided};

/// Runs this long keep the copy engine at 95% of the link: in a batch, and one call each.
const LONG_BATCHED_RUN: u64 = 512 << 10;
const LONG_SINGLE_RUN: u64 = 2 << 20;
/// Staging needs less: the driver takes in one slot's batch while the last one is being copied.
const STAGED_BATCHED_RUN: u64 = 64 << 10;
/// On the GPU itself, the gap between two copies is worth megabytes.
const LONG_DEVICE_RUN: u64 = 128 << 20;
/// Up to here one narrow kernel ends sooner than a kernel and a copy do.
const SMALL_JOB: u64 = 4 << 20;

/// Which of a copy's ends are on the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuDirection {
    HostToDevice,
    DeviceToHost,
    DeviceToDevice,
}

impl GpuDirection {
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

/// What the choice of a method depends on, besides the copy.
#[derive(Clone, Copy, Debug)]
pub struct MethodChooser {
    pub wanted: GpuMethod,
    /// The driver has `cuMemcpyBatchAsync`, and the stream takes it.
    pub batch_copy: bool,
    pub staging_slot_bytes: u64,
}

impl MethodChooser {
    pub fn choose(self, plan: &Plan, direction: GpuDirection) -> Method {
        self.choose_for_runs(plan, plan.run_count(), direction)
    }

    /// As `choose`, as if the plan had that many runs.
    pub fn choose_for_runs(self, plan: &Plan, runs: u64, direction: GpuDirection) -> Method {
        if plan.source != Source::Memory {
            return Method::Kernel;
        }
        let runs_reach = |length| runs <= 1 || plan.bytes() / runs >= length;
        let long_run = if self.batch_copy { LONG_BATCHED_RUN } else { LONG_SINGLE_RUN };
        match (self.wanted, direction.host_end()) {
            (GpuMethod::CopyEngine, _) => Method::CopyEngine,
            (GpuMethod::Kernel, _) | (GpuMethod::Staged, None) => Method::Kernel,
            (GpuMethod::Staged, Some(_)) => Method::Staged,
            (GpuMethod::Automatic, None) if runs_reach(LONG_DEVICE_RUN) => Method::CopyEngine,
            (GpuMethod::Automatic, Some(_)) if runs_reach(long_run) => Method::CopyEngine,
            (GpuMethod::Automatic, Some(host)) if self.staging_pays(plan, host) => Method::Staged,
            (GpuMethod::Automatic, _) => Method::Kernel,
        }
    }

    fn staging_pays(self, plan: &Plan, host: End) -> bool {
        // Misalignment narrows a kernel's accesses, and slows it across the link in proportion.
        let width = |copy: &Strided| copy.access_width(&copy.src).min(copy.access_width(&copy.dst));
        let narrowest = plan.copies.iter().map(width).min().unwrap_or(16);
        let kernel_cost = plan.bytes().saturating_mul(16 / narrowest);
        let long_run = if self.batch_copy { STAGED_BATCHED_RUN } else { LONG_SINGLE_RUN };
        kernel_cost > SMALL_JOB
            && kernel_cost / plan.staged_run_count(host, self.staging_slot_bytes) >= long_run
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::plan::strided::Side;

    /// 64 planes from a layer-separate pool, every other block, to a fully contiguous one.
    pub fn offload(region: u64, blocks: u32, host_id_step: u32) -> Plan {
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

    fn method(plan: &Plan, direction: GpuDirection, batch_copy: bool) -> Method {
        MethodChooser { wanted: GpuMethod::Automatic, batch_copy, staging_slot_bytes: 16 << 20 }
            .choose(plan, direction)
    }

    #[test]
    fn the_method_follows_the_length_of_runs() {
        let down = |plan, batch_copy| method(&plan, GpuDirection::DeviceToHost, batch_copy);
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
        assert_eq!(
            method(&offload(2 << 20, 2, 2), GpuDirection::DeviceToDevice, true),
            Method::Kernel
        );
    }
}
