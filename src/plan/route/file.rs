//! Decides how bytes reach a file: in place or through staging, and by which engine.

use super::query::Capabilities;
use super::tier::Tier;
use crate::memory::Storage;
use crate::plan::copies::{Plan, Source};
use crate::plan::strided::{End, Strided};
use crate::sys::file::Alignment;

/// Below this, a disk spends more on each read or write than a copy into staging costs.
const LONG_FILE_RUN: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilePath {
    /// The destination is a file; the source may be one too.
    pub writes: bool,
    /// The bytes pass through staging in host memory.
    pub staged: bool,
    pub engine: FileEngine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileEngine {
    Ring,
    Threads,
    Nixl,
}

impl FilePath {
    /// With `private_copy`, the bytes must pass through staging.
    pub fn choose(
        plan: &Plan,
        tiers: [Tier; 2],
        capabilities: Capabilities,
        private_copy: bool,
    ) -> Self {
        let writes = tiers[1].storage == Storage::File;
        let file = if writes { End::Dst } else { End::Src };
        // Host memory is read or written in place, unless staging would align or lengthen the runs.
        let staged = private_copy
            || !tiers[file.other() as usize].storage.is_host()
            || !is_aligned(plan, file, tiers[file as usize])
            || would_merge(plan, file, capabilities.staging_slot_bytes);
        Self { writes, staged, engine: FileEngine::choose(plan, tiers, capabilities) }
    }
}

/// Whether the memory at the other end suits the file's I/O as it lies.
fn is_aligned(plan: &Plan, file: End, tier: Tier) -> bool {
    let Some(Alignment { sector, memory }) = tier.direct else { return true };
    let suits = |copy: &Strided| {
        copy.run.is_multiple_of(sector) && copy.address_alignment(copy.side(file.other())) >= memory
    };
    // Short runs pass through the buffers of spans, which align them.
    let is_short = |copy: &Strided| copy.alone(file).run < tier.shortest_plain_run;
    plan.copies.iter().all(suits) || plan.copies.iter().all(is_short)
}

/// Whether the runs are short, and staging would halve their number.
fn would_merge(plan: &Plan, file: End, slot_bytes: u64) -> bool {
    let runs = plan.run_count();
    runs > 1
        && plan.bytes() / runs < LONG_FILE_RUN
        && 2 * plan.staged_run_count(file, slot_bytes) <= runs
}

impl FileEngine {
    /// For every file of a route that has one.
    pub fn choose(plan: &Plan, tiers: [Tier; 2], capabilities: Capabilities) -> Self {
        // A fill has its destination as both ends, but its source's addresses are imaginary.
        let is_real = |end: End| end == End::Dst || plan.source == Source::Memory;
        let is_file = |end: &End| tiers[*end as usize].storage == Storage::File && is_real(*end);
        let files = || [End::Src, End::Dst].into_iter().filter(is_file);

        if !files().all(|end| has_plain_runs(plan, tiers, end)) {
            return Self::Threads;
        }
        Self::for_plain_runs(files().all(|end| tiers[end as usize].direct.is_some()), capabilities)
    }

    pub fn for_plain_runs(is_direct: bool, capabilities: Capabilities) -> Self {
        if capabilities.nixl.files {
            Self::Nixl
        } else if capabilities.io_uring && is_direct {
            Self::Ring
        } else {
            Self::Threads
        }
    }
}

/// False if a direct file's runs are short, or cut sectors. Only the threads gather those.
pub fn has_plain_runs(plan: &Plan, tiers: [Tier; 2], end: End) -> bool {
    let Tier { direct, shortest_plain_run, .. } = tiers[end as usize];
    let Some(Alignment { sector, .. }) = direct else { return true };
    plan.copies.iter().map(|copy| copy.alone(end)).all(|copy| {
        (copy.run | copy.address_alignment(&copy.src)).is_multiple_of(sector)
            && copy.run >= shortest_plain_run
    })
}
