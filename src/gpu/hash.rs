//! Hashes device blocks with `kernels/blake3.cu`. Only digests cross the link: those of the blocks,
//! and for blocks over 256 KiB those of their parts, which a second launch merges.

use super::divisor::Divisor;
use super::stretches::{KernelStretches, for_kernel};
use crate::checksum::{Digest, ShortDigest};
use crate::error::Result;
use crate::plan::{Fork, GpuDigests, HashInput, MAX_HASH_STARTS};
use crate::request::{CopyChecks, GpuReader, GpuResults};
use crate::stream::{Pinned, Queue, Scheduler, Signal};
use crate::sync::{FreeList, Lease};
use crate::sys::cuda::{Grid, Kernel, Module};
use std::ops::Range;
use std::sync::{Arc, Once, OnceLock};
use std::{ptr, slice};

const PTX: &str = include_str!("../../kernels/blake3.ptx");
/// These two are the kernel's constants.
const THREADS: u64 = 256;
const TABLE_WORDS: usize = 446;
const _: () = assert!(TABLE_WORDS - MAX_HASH_STARTS == 14);
const CHUNK: u64 = 1024;
const DIGEST: u64 = size_of::<Digest>() as u64;
/// For a digest that is checked: what is expected of it, and a flag.
const CHECK: u64 = size_of::<ShortDigest>() as u64 + 1;
/// The digests that each kind of buffer has room for.
const BUFFER_DIGESTS: [u64; 6] = [32, 256, 1024, 2048, 8192, MOST_DIGESTS];
/// With layers of 8 KiB, a launch of fewer leaves much of the GPU idle and takes no less time.
const MOST_DIGESTS: u64 = 16_384;

/// For `Hasher::enqueue`: every block of the id list.
pub const ALL_ENTRIES: Range<usize> = 0..usize::MAX;
pub const ALL_LAYERS: Range<u32> = 0..u32::MAX;

pub struct Hasher {
    scheduler: Arc<Scheduler>,
    _module: Module,
    leaves: Kernel,
    parents: Kernel,
    zero_wrong: Kernel,
    /// Pinned memory for the results of one launch.
    buffers: [Arc<FreeList<Pinned>>; BUFFER_DIGESTS.len()],
}

/// Blocks to hash, and room for their digests. Work that writes those keeps this.
pub struct Hashing {
    pub fork: Option<Fork>,
    /// Set if a second stream hashes all of it before the copy ends, and then raises this.
    pub hashed: OnceLock<Arc<Signal>>,
    inputs: Vec<HashInput>,
    shift: isize,
    checks: Option<CopyChecks>,
    groups: Vec<Group>,
}

/// The blocks that one launch hashes.
struct Group {
    /// An index into the inputs, and a range of that input's ids.
    input: usize,
    ids: Range<usize>,
    /// It starts with the blocks' digests and then those of their parts, unless they are only compared.
    buffer: Lease<Pinned>,
    /// Where the buffer has the short digests that the kernel compares with, or 0.
    expected: u64,
    /// Whichever thread gets there first writes those.
    has_checks: Once,
}

/// The nodes in each level of a block's tree that takes a launch, from its chunks up.
fn levels(input: &HashInput) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(input.bytes().div_ceil(CHUNK)), |nodes| {
        (*nodes > THREADS).then(|| nodes.div_ceil(THREADS))
    })
}

fn grid_of(ctas: u32) -> Grid {
    Grid { ctas, threads_per_cta: THREADS as u32, in_pairs: false }
}

impl Hasher {
    pub fn load(scheduler: Arc<Scheduler>) -> Result<Self> {
        let mut module = Module::load(&scheduler.device, PTX)?;
        let leaves = module.kernel(c"leaves", &[grid_of(1)])?;
        let parents = module.kernel(c"parents", &[grid_of(1)])?;
        let zero_wrong = module.kernel(c"zero_wrong", &[grid_of(1)])?;
        Ok(Self {
            scheduler,
            _module: module,
            leaves,
            parents,
            zero_wrong,
            buffers: BUFFER_DIGESTS.map(|_| FreeList::new(usize::MAX)),
        })
    }

    /// Finds room for a copy's digests. With `checks`, the copy
    /// hashes its destination, and the kernels zero each layer that fails.
    pub fn prepare(&self, digests: GpuDigests, checks: Option<CopyChecks>) -> Result<Arc<Hashing>> {
        let GpuDigests { inputs, shift, fork } = digests;
        let mut groups = Vec::new();
        for (index, input) in inputs.iter().enumerate() {
            let per_digest: u64 = levels(input).map(|nodes| nodes.div_ceil(THREADS)).sum();
            let digests = input.digests_per_block() as u64;
            // If one launch gives the digests, it compares them without writing them.
            let computed =
                if checks.is_some() && per_digest == 1 { 0 } else { per_digest * digests };
            let room = computed + checks.as_ref().map_or(0, |_| (digests * CHECK).div_ceil(DIGEST));
            let ids_in_table = 2 * (TABLE_WORDS - input.starts.len());
            let most_blocks = ids_in_table.min((MOST_DIGESTS / room) as usize);
            let count = input.ids.len();
            // Launches of equal size leave the GPU idle the least.
            let step = count.div_ceil(count.div_ceil(most_blocks));
            for first in (0..count).step_by(step) {
                let ids = first..count.min(first + step);
                let buffer = self.lease_buffer(room * ids.len() as u64)?;
                let expected = buffer.address + computed * ids.len() as u64 * DIGEST;
                let expected = checks.as_ref().map_or(0, |_| expected);
                groups.push(Group { input: index, ids, buffer, expected, has_checks: Once::new() });
            }
        }
        Ok(Arc::new(Hashing { fork, hashed: OnceLock::new(), inputs, shift, checks, groups }))
    }

    fn lease_buffer(&self, digests: u64) -> Result<Lease<Pinned>> {
        let class = BUFFER_DIGESTS.partition_point(|room| *room < digests);
        self.buffers[class].lease(|| self.scheduler.slab.cut(BUFFER_DIGESTS[class] * DIGEST))
    }

    /// Hashes the inputs that start at these entries of the id list, and whose last layer is one of these.
    ///
    /// # Safety
    /// No input is queued twice. The blocks are device memory, which may be written if digests are expected. They, `self` and `hashing` are kept until the stream has run this.
    pub unsafe fn enqueue(
        &self,
        queue: &Queue,
        hashing: &Hashing,
        entries: Range<usize>,
        layers: Range<u32>,
    ) -> Result<()> {
        for group in &hashing.groups {
            let input = &hashing.inputs[group.input];
            if entries.contains(&input.entries.start) && layers.contains(&(input.layers.end - 1)) {
                hashing.need_checks(group);
                // SAFETY: the caller's contract is this call's.
                unsafe { self.enqueue_group(queue, input, group) }?;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As `enqueue`.
    unsafe fn enqueue_group(&self, queue: &Queue, input: &HashInput, group: &Group) -> Result<()> {
        let blocks = (group.ids.len() * input.digests_per_block()) as u64;
        let mut first_launch = None;
        let mut level_below = 0;
        let mut spare = group.buffer.address + blocks * DIGEST;
        for nodes in levels(input) {
            let parts = nodes.div_ceil(THREADS);
            let width = nodes.next_power_of_two().min(THREADS);
            let out = if parts == 1 { group.buffer.address } else { spare };
            spare += blocks * parts * DIGEST;
            let only_compares = group.expected != 0 && parts == 1 && first_launch.is_none();
            let level = TreeLevel {
                out: if only_compares { 0 } else { out },
                blocks: blocks as u32,
                nodes: nodes as u32,
                groups: Divisor::new(parts),
                width: width as u32,
            };
            let ctas = (blocks * parts * width).div_ceil(THREADS) as u32;
            let grid = grid_of(ctas);
            // SAFETY: each argument mirrors its kernel's. They read the blocks or the level below, and
            // write within the blocks, or the buffer, which `prepare` sized for every level.
            unsafe {
                if first_launch.is_none() {
                    let leaves = Leaves::new(level, input, group);
                    queue.current.launch(queue.stream, &self.leaves, grid, &leaves)?;
                    first_launch = Some((grid, leaves));
                } else {
                    let parents = Parents { level, input: level_below };
                    queue.current.launch(queue.stream, &self.parents, grid, &parents)?;
                }
            }
            level_below = out;
        }
        // If one launch gives the digests, it has done this too.
        if let Some((grid, leaves)) = &mut first_launch
            && group.expected != 0
            && leaves.level.out != 0
        {
            leaves.level.out = group.buffer.address;
            // SAFETY: the kernel takes that argument. It reads the buffer, and writes within the blocks.
            unsafe { queue.current.launch(queue.stream, &self.zero_wrong, *grid, &*leaves) }?;
        }
        Ok(())
    }
}

impl Hashing {
    pub fn is_by_layer(&self) -> bool {
        self.inputs.iter().any(|input| input.by_layer)
    }

    /// They are read once the kernels have run.
    pub fn results(self: &Arc<Self>) -> Vec<GpuResults> {
        let of_group = |(index, group): (usize, &Group)| {
            let input = &self.inputs[group.input];
            let hashing = self.clone();
            let read = match self.checks {
                Some(_) => GpuReader::WrongEntries(Box::new(move || hashing.wrong_entries(index))),
                None => GpuReader::Digests(Box::new(move |take| hashing.read(index, take))),
            };
            GpuResults { with_layer: input.by_layer.then_some(input.layers.start), read }
        };
        self.groups.iter().enumerate().map(of_group).collect()
    }

    /// Those of the group's blocks, in the id list that the digests go by.
    fn entries_of(&self, group: &Group) -> Range<usize> {
        let first = self.inputs[group.input].entries.start + group.ids.start;
        let first = first.wrapping_add_signed(self.shift);
        first..first + group.ids.len()
    }

    fn read(&self, group: usize, take: &mut dyn FnMut(usize, u32, &[Digest])) {
        let group = &self.groups[group];
        let input = &self.inputs[group.input];
        let count = input.digests_per_block();
        // SAFETY: the buffer is ours, and starts with that many digests for each block.
        let computed = unsafe {
            slice::from_raw_parts(group.buffer.address as *const Digest, group.ids.len() * count)
        };
        for (entry, digests) in self.entries_of(group).zip(computed.chunks(count)) {
            take(entry, input.layers.start, digests);
        }
    }

    /// The bytes that the kernels set for the digests which fail their checks.
    fn wrong_flags(&self, group: &Group) -> *mut [u8] {
        let count = group.ids.len() * self.inputs[group.input].digests_per_block();
        let after_expected = (group.expected as *mut ShortDigest).wrapping_add(count);
        ptr::slice_from_raw_parts_mut(after_expected.cast(), count)
    }

    /// The digests that the kernels compare.
    pub fn check_count(&self) -> usize {
        let checked = self.groups.iter().filter(|group| group.expected != 0);
        checked.map(|group| self.wrong_flags(group).len()).sum()
    }

    /// For another thread to call while the copy is queued. It calls no CUDA, and nothing waits for it to start.
    pub fn write_all_checks(&self) {
        self.groups.iter().for_each(|group| self.need_checks(group));
    }

    fn need_checks(&self, group: &Group) {
        // SAFETY: a group's kernels are queued only after this has returned once.
        group.has_checks.call_once(|| unsafe { self.write_checks(group) });
    }

    /// # Safety
    /// The group's kernels have not been queued, and no other thread is here for it.
    unsafe fn write_checks(&self, group: &Group) {
        let Some(CopyChecks { checks, first_block }) = &self.checks else { return };
        let input = &self.inputs[group.input];
        let flags = self.wrong_flags(group);
        // SAFETY: the buffer is ours and has room for both, and the GPU does not use it yet.
        let (expected, flags) = unsafe {
            (
                slice::from_raw_parts_mut(group.expected as *mut ShortDigest, flags.len()),
                &mut *flags,
            )
        };
        flags.fill(0);
        // They are gone if the request has broken. Every layer is then zeroed.
        let Some(checks) = checks.upgrade() else { return expected.fill(ShortDigest::default()) };
        for (entry, expected) in
            self.entries_of(group).zip(expected.chunks_mut(input.digests_per_block()))
        {
            checks.expected(first_block + entry, input.layers.start, expected);
        }
    }

    fn wrong_entries(&self, group: usize) -> Vec<usize> {
        let group = &self.groups[group];
        // SAFETY: the buffer is ours, and the group's kernels have run.
        let flags = unsafe { &*self.wrong_flags(group) };
        let blocks = self.entries_of(group).zip(flags.chunks(flags.len() / group.ids.len()));
        blocks
            .filter(|(_, flags)| flags.iter().fold(0, |any, flag| any | flag) != 0)
            .map(|it| it.0)
            .collect()
    }
}

/// The kernels' arguments, documented there.
#[repr(C)]
struct TreeLevel {
    out: u64,
    blocks: u32,
    nodes: u32,
    groups: Divisor,
    width: u32,
}

#[repr(C)]
struct Parents {
    level: TreeLevel,
    input: u64,
}

#[repr(C)]
struct Leaves {
    level: TreeLevel,
    layer: Divisor,
    bytes: u32,
    stretch_count: u32,
    start_count: u32,
    stretches: KernelStretches,
    digests: Divisor,
    unused: u32,
    expected: u64,
    table: [u64; TABLE_WORDS],
}

const _: () = assert!(size_of::<Leaves>() == 4096);

impl Leaves {
    fn new(level: TreeLevel, input: &HashInput, group: &Group) -> Self {
        let ids = &input.ids[group.ids.clone()];
        let mut job = Self {
            level,
            layer: Divisor::new(input.layer_bytes()),
            bytes: input.bytes() as u32,
            stretch_count: input.stretches.len() as u32,
            start_count: input.starts.len() as u32,
            stretches: for_kernel(&input.stretches),
            digests: Divisor::new(input.digests_per_block() as u64),
            unused: 0,
            expected: group.expected,
            table: [0; TABLE_WORDS],
        };
        let (starts, words) = job.table.split_at_mut(input.starts.len());
        starts.copy_from_slice(&input.starts);
        for (word, pair) in words[..ids.len().div_ceil(2)].iter_mut().zip(ids.chunks(2)) {
            *word = u64::from(pair[0]) | u64::from(pair[pair.len() - 1]) << 32;
        }
        job
    }
}
