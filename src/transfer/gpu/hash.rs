//! Hashes device blocks with `kernels/blake3.cu`. Only digests cross the link: those of the blocks,
//! and for blocks over 256 KiB those of their parts, which a second launch merges.

use super::divisor::Divisor;
use crate::checksum::Digest;
use crate::error::Result;
use crate::layout::MAX_ROLES;
use crate::sys::cuda::{Kernel, Module};
use crate::sys::shelf::{Lease, Shelf};
use crate::transfer::plan::{Message, Placed, Stretch};
use crate::transfer::timeline::{Pinned, Queue, Timeline};
use std::ops::Range;
use std::sync::Arc;

const PTX: &str = include_str!("../../../kernels/blake3.ptx");
/// These two are the kernel's constants.
const THREADS: u64 = 256;
const TABLE_WORDS: usize = 448;
/// This leaves room for 32 ids a launch.
const MAX_STARTS: usize = TABLE_WORDS - 16;
const CHUNK: u64 = 1024;
const DIGEST: u64 = size_of::<Digest>() as u64;
/// The digests that each kind of sheet has room for.
const SHEETS: [u64; 5] = [32, 256, 1024, 2048, MOST_DIGESTS];
const MOST_DIGESTS: u64 = 8192;
/// With its parts' digests, this fits the largest sheet.
const MAX_BLOCK_BYTES: u64 = 1 << 30;

pub struct Hasher {
    timeline: Arc<Timeline>,
    _module: Module,
    leaves: Kernel,
    parents: Kernel,
    /// Pinned memory for the results of one launch.
    sheets: [Arc<Shelf<Pinned>>; SHEETS.len()],
}

/// Blocks that the kernel can take, and room for their digests. Work that writes those keeps this.
pub struct Hashing {
    messages: Vec<Message>,
    /// Each launch's message, its ids there, and its sheet, which starts with their digests.
    launches: Vec<(usize, Range<usize>, Lease<Pinned>)>,
}

/// The nodes in each level of a block's tree that takes a launch, from its chunks up.
fn levels(message: &Message) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(message.bytes().div_ceil(CHUNK)), |nodes| {
        (*nodes > THREADS).then(|| nodes.div_ceil(THREADS))
    })
}

impl Hasher {
    pub fn load(timeline: Arc<Timeline>) -> Result<Self> {
        let module = Module::load(&timeline.device, PTX)?;
        let (leaves, parents) = (module.kernel(c"leaves")?, module.kernel(c"parents")?);
        Ok(Self {
            timeline,
            _module: module,
            leaves,
            parents,
            sheets: SHEETS.map(|_| Shelf::new(usize::MAX)),
        })
    }

    /// `None` for what the kernel cannot take: layers of different shapes, too many planes, or a huge
    /// block. The entries before `cut` can be enqueued apart from the rest.
    pub fn messages(blocks: Placed, cut: usize) -> Option<Vec<Message>> {
        let fits = |message: &Message| {
            message.starts.len() <= MAX_STARTS && message.bytes() <= MAX_BLOCK_BYTES
        };
        Message::all_of(blocks, cut).filter(|messages| messages.iter().all(fits))
    }

    /// Finds room for the digests of what `messages` gave.
    pub fn prepare(&self, messages: Vec<Message>) -> Result<Hashing> {
        let mut launches = Vec::new();
        for (index, message) in messages.iter().enumerate() {
            let (each, count): (u64, _) =
                (levels(message).map(|nodes| nodes.div_ceil(THREADS)).sum(), message.ids.len());
            let most =
                (2 * (TABLE_WORDS - message.starts.len())).min((MOST_DIGESTS / each) as usize);
            // Launches of equal size leave the GPU idle the least.
            let step = count.div_ceil(count.div_ceil(most));
            for ids in (0..count).step_by(step).map(|first| first..count.min(first + step)) {
                let kind = SHEETS.partition_point(|room| *room < each * ids.len() as u64);
                launches.push((
                    index,
                    ids,
                    self.sheets[kind].lease(|| self.timeline.slab.cut(SHEETS[kind] * DIGEST))?,
                ));
            }
        }
        Ok(Hashing { messages, launches })
    }

    /// # Safety
    /// The blocks are device memory. They, `self` and `hashing` are kept until the stream has run this.
    pub unsafe fn enqueue(
        &self,
        queue: &Queue,
        hashing: &Hashing,
        entries: Range<usize>,
    ) -> Result<()> {
        let wanted = |message: usize| entries.contains(&hashing.messages[message].entries.start);
        for (message, ids, sheet) in hashing.launches.iter().filter(|launch| wanted(launch.0)) {
            let (message, blocks) = (&hashing.messages[*message], ids.len() as u64);
            let (mut input, mut spare) = (None, sheet.address + blocks * DIGEST);
            for nodes in levels(message) {
                let (groups, width) =
                    (nodes.div_ceil(THREADS), nodes.next_power_of_two().min(THREADS));
                let out = if groups == 1 { sheet.address } else { spare };
                spare += blocks * groups * DIGEST;
                let level = Level {
                    out,
                    blocks: blocks as u32,
                    nodes: nodes as u32,
                    groups: Divisor::new(groups),
                    width: width as u32,
                };
                let grid = ((blocks * groups * width).div_ceil(THREADS) as u32, THREADS as u32);
                // SAFETY: each argument mirrors its kernel's. They read the blocks or the level before,
                // and write within the sheet, which `prepare` sized for every level.
                unsafe {
                    match input.replace(out) {
                        None => queue.current.launch(
                            queue.stream,
                            self.leaves,
                            grid,
                            &Leaves::new(level, message, &message.ids[ids.clone()]),
                        ),
                        Some(input) => queue.current.launch(
                            queue.stream,
                            self.parents,
                            grid,
                            &Parents { level, input },
                        ),
                    }
                }?;
            }
        }
        Ok(())
    }
}

impl Hashing {
    /// Once the kernels have run: puts each digest at its entry, which is `shift` on from the hashed list's.
    pub fn read(&self, digests: &mut [Digest], shift: isize) {
        for (message, ids, sheet) in &self.launches {
            let first =
                (self.messages[*message].entries.start + ids.start).wrapping_add_signed(shift);
            let target = &mut digests[first..][..ids.len()];
            // SAFETY: the sheet is ours, and starts with that many digests.
            unsafe {
                target
                    .as_mut_ptr()
                    .copy_from_nonoverlapping(sheet.address as *const Digest, target.len())
            };
        }
    }
}

/// The kernels' arguments, documented there.
#[repr(C)]
struct Level {
    out: u64,
    blocks: u32,
    nodes: u32,
    groups: Divisor,
    width: u32,
}

#[repr(C)]
struct Parents {
    level: Level,
    input: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Default)]
struct KernelStretch {
    strides: [u64; 3],
    run: Divisor,
    inner: Divisor,
    end: u32,
    unused: u32,
}

#[repr(C)]
struct Leaves {
    level: Level,
    layer: Divisor,
    bytes: u32,
    stretch_count: u32,
    start_count: u32,
    stretches: [KernelStretch; MAX_ROLES as usize],
    unused: u64,
    table: [u64; TABLE_WORDS],
}

const _: () = assert!(size_of::<Leaves>() == 4096);

impl Leaves {
    fn new(level: Level, message: &Message, ids: &[u32]) -> Self {
        let mut job = Self {
            level,
            layer: Divisor::new(message.layer_bytes()),
            bytes: message.bytes() as u32,
            stretch_count: message.stretches.len() as u32,
            start_count: message.starts.len() as u32,
            stretches: Default::default(),
            unused: 0,
            table: [0; TABLE_WORDS],
        };
        let mut end = 0;
        for (target, &Stretch { bytes, run, inner_count, strides }) in
            job.stretches.iter_mut().zip(&message.stretches)
        {
            end += bytes as u32;
            *target = KernelStretch {
                strides,
                run: Divisor::new(run),
                inner: Divisor::new(inner_count),
                end,
                unused: 0,
            };
        }
        let (starts, words) = job.table.split_at_mut(message.starts.len());
        starts.copy_from_slice(&message.starts);
        for (word, pair) in words[..ids.len().div_ceil(2)].iter_mut().zip(ids.chunks(2)) {
            *word = u64::from(pair[0]) | u64::from(pair[pair.len() - 1]) << 32;
        }
        job
    }
}
