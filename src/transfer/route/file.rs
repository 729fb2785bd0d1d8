//! Decides how bytes reach a file: in place or through staging, and by which engine.

use super::{Abilities, Tier, has_long_runs};
use crate::memory::Storage;
use crate::sys::disk::Alignment;
use crate::transfer::plan::{End, Plan, Source};

/// Below this, a disk spends more on each read or write than a copy into staging costs.
const LONG_FILE_RUN: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FilePath {
    /// The destination is a file; the source may be one too.
    pub writes: bool,
    /// The bytes pass through staging in host memory.
    pub staged: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileEngine {
    Ring,
    Threads,
    Nixl,
}

impl FilePath {
    pub(super) fn choose(
        plan: &Plan,
        tiers: [Tier; 2],
        abilities: Abilities,
        private_copy: bool,
    ) -> Self {
        let writes = tiers[1].storage == Storage::File;
        let (file, other) = if writes { (End::Dst, End::Src) } else { (End::Src, End::Dst) };

        // Host memory is read or written in place, unless staging would align or lengthen the runs.
        let is_host = tiers[other as usize].storage.is_host();
        let suits = |Alignment { sector, memory }| {
            plan.copies.iter().all(|copy| {
                copy.run.is_multiple_of(sector)
                    && copy.address_alignment(copy.side(other)) >= memory
            })
        };
        let would_merge = || {
            !has_long_runs(plan, LONG_FILE_RUN)
                && 2 * plan.staged_run_count(file, abilities.staging_slot_bytes) <= plan.run_count()
        };
        // Short runs pass through the buffers of spans, which align them.
        let Tier { direct, shortest_plain_run, .. } = tiers[file as usize];
        let are_short = || plan.copies.iter().all(|copy| copy.alone(file).run < shortest_plain_run);
        let is_aligned = || direct.is_none_or(suits) || are_short();
        Self { writes, staged: private_copy || !is_host || !is_aligned() || would_merge() }
    }
}

impl FileEngine {
    /// For every file of the route; `None` if it has none.
    pub fn choose(plan: &Plan, tiers: [Tier; 2], abilities: Abilities) -> Option<Self> {
        // A fill has its destination as both ends, but its source's addresses are imaginary.
        let is_real = |end: End| end == End::Dst || plan.source == Source::Memory;
        let is_file = |end: &End| tiers[*end as usize].storage == Storage::File && is_real(*end);
        let files = || [End::Src, End::Dst].into_iter().filter(is_file);
        files().next()?;

        let is_direct = files().all(|end| tiers[end as usize].direct.is_some());
        Some(match abilities {
            _ if !files().all(|end| has_plain_runs(plan, tiers, end)) => Self::Threads,
            Abilities { nixl_files: true, .. } => Self::Nixl,
            Abilities { io_uring: true, .. } if is_direct => Self::Ring,
            _ => Self::Threads,
        })
    }
}

/// False if a direct file's runs are short, or cut sectors. Only the threads gather those.
pub(super) fn has_plain_runs(plan: &Plan, tiers: [Tier; 2], end: End) -> bool {
    let Tier { direct, shortest_plain_run, .. } = tiers[end as usize];
    direct.is_none_or(|Alignment { sector, .. }| {
        plan.copies.iter().map(|copy| copy.alone(end)).all(|copy| {
            (copy.run | copy.address_alignment(&copy.src)).is_multiple_of(sector)
                && copy.run >= shortest_plain_run
        })
    })
}
