//! What one rank owes another, as copies that are ready to submit.

use super::arguments::{Out, borrow, borrow_array, release};
use super::blocks::{KVLIFT_MAX_BLOCK_COUNT, kvlift_blocks, kvlift_range};
use super::copies::kvlift_copy;
use super::handles::kvlift_pool;
use super::shard::{kvlift_shard, kvlift_share, read_shard, read_tokens_to_reshard};
use super::status::{guard, kvlift_status};
use crate::error::{Error, Result, bail};
use crate::layout::{BlockPairs, BlockTable, Owed, RankCache, Run};
use crate::sys::preflight;
use std::ptr;

/// The most that a list needs while its vectors grow: for a copy, and for each further id in one.
const BYTES_PER_COPY: usize = 320;
const BYTES_PER_ID: usize = 12;
/// So little memory that it is not checked for.
const FEW_BYTES: usize = 1 << 20;

/// Where one rank keeps its part of a request.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_rank_blocks {
    pub shard: *const kvlift_shard,
    /// The rank's own pool, or the remote pool that stands for it.
    pub pool: *const kvlift_pool,
    /// The rank's `count` blocks for the request, in order, from the first token that it holds.
    pub ids: *const u32,
    pub count: usize,
}

/// An array of `kvlift_copy`, with the ids and ranges that they point to.
pub struct kvlift_copy_list {
    copies: Vec<kvlift_copy>,
    /// The copies point into these, which never change.
    _ids: [Vec<u32>; 2],
    _shares: Vec<kvlift_share>,
    _tokens: Vec<[kvlift_range; 2]>,
}

impl kvlift_rank_blocks {
    /// Each pointer is NULL, or is as its comment says and lasts for the export's call. `names` are
    /// those of the argument and of its shard.
    unsafe fn read<'a>(&self, [name, shard_name]: [&'static str; 2]) -> Result<RankCache<'a>> {
        let count = self.count;
        if count > KVLIFT_MAX_BLOCK_COUNT {
            bail!(OutOfRange, "{name}.count is {count}, but the limit is {KVLIFT_MAX_BLOCK_COUNT}");
        }
        let with_name = |error| Error::InvalidArgument(format!("{name}.{error}"));
        // SAFETY: the caller vouches for the pointers in the struct.
        unsafe {
            Ok(RankCache {
                name,
                shard: read_shard(self.shard, shard_name)?,
                layout: borrow(self.pool, "pool").map_err(with_name)?.pool.layout(),
                ids: borrow_array(self.ids, count, "ids").map_err(with_name)?,
            })
        }
    }
}

impl kvlift_copy_list {
    fn new(pools: [*const kvlift_pool; 2], owed: Owed, pairs: BlockPairs) -> Self {
        let BlockPairs { ids, pairs } = pairs;
        let shares = vec![kvlift_share::of(owed.in_src), kvlift_share::of(owed.in_dst)];
        let tokens: Vec<_> = pairs
            .iter()
            .map(|pair| pair.each_ref().map(|side| kvlift_range::of(&side.tokens)))
            .collect();
        let copies = pairs.iter().zip(&tokens).map(|(pair, tokens)| {
            let [src, dst] = [0, 1].map(|side| kvlift_blocks {
                pool: pools[side],
                ids: ids[side][pair[side].ids.clone()].as_ptr(),
                count: pair[side].ids.len(),
                layers: &shares[side].layers,
                roles: ptr::null(),
                tokens: &tokens[side],
                heads: &shares[side].heads,
            });
            kvlift_copy { src, dst }
        });
        Self { copies: copies.collect(), _ids: ids, _shares: shares, _tokens: tokens }
    }
}

fn check_memory(tables: [BlockTable; 2], runs: impl Iterator<Item = Run>) -> Result<()> {
    let mut tokens = 0;
    let copies = BlockPairs::count(tables, runs.inspect(|run| tokens += run.count));
    let ids: u32 = tables.iter().map(|table| tokens / table.page_size).sum();
    let bytes = copies * BYTES_PER_COPY + ids as usize * BYTES_PER_ID;
    if bytes <= FEW_BYTES {
        return Ok(());
    }
    preflight::check_memory(bytes, || format!("a list of {copies} copies"))
}

/// Lists the copies by which the rank `src` gives the rank `dst` of another deployment what it owes
/// it of a request's `tokens` (see `kvlift_shard_get_owed_tokens`). The list is empty if it owes
/// nothing. No two copies write the same byte, nor do those of two source ranks.
///
/// A selection can leave out whole blocks, but not tokens within one. So there is a single copy if
/// each side's tokens either follow each other or come in whole blocks. Otherwise there is up to one
/// for each run of tokens that both ranks hold.
///
/// A pool's layers beyond those of its shard, such as a draft model's, are left out.
///
/// Ownership: the caller releases `*list`. The ids are copied. The copies name the two pools by the
/// handles given here, so keep those while you use the copies.
/// Threads: any.
/// Errors: as `kvlift_shard_get_owed_tokens`; `KVLIFT_ERR_SHAPE_MISMATCH` if a pool has fewer
/// layers than its shard, or another number of heads; `KVLIFT_ERR_OUT_OF_RANGE` if a rank's blocks
/// are too few for the tokens that it holds; `KVLIFT_ERR_OUT_OF_MEMORY`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_shard_get_copies(
    num_layers: u32,
    num_kv_heads: u32,
    tokens: kvlift_range,
    src: *const kvlift_rank_blocks,
    dst: *const kvlift_rank_blocks,
    list: *mut *mut kvlift_copy_list,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers, and the struct's comments its array.
    guard(|| unsafe {
        let out = Out::new(list, "list")?;
        let (src, dst) = (borrow(src, "src")?, borrow(dst, "dst")?);
        let caches = [src.read(["src", "src.shard"])?, dst.read(["dst", "dst.shard"])?];
        let tokens = read_tokens_to_reshard(tokens)?;
        let [from, to] = &caches;
        let tables = [
            from.table(num_layers, num_kv_heads, &tokens)?,
            to.table(num_layers, num_kv_heads, &tokens)?,
        ];
        let owed = from.shard.owed_to(&to.shard, num_layers, num_kv_heads)?;
        check_memory(tables, owed.runs(tokens.clone()))?;
        let pairs = BlockPairs::new(tables, owed.runs(tokens));
        out.give(kvlift_copy_list::new([src.pool, dst.pool], owed, pairs))
    })
}

/// Reports the copies of a list, in the order of their tokens.
///
/// Ownership: the array, and the ids and ranges that it points to, last until `list` is released.
/// Threads: any.
/// Errors: only the common ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_copy_list_get(
    list: *const kvlift_copy_list,
    copies: *mut *const kvlift_copy,
    count: *mut usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let list = borrow(list, "list")?;
        let copies = Out::new(copies, "copies")?;
        let count = Out::new(count, "count")?;
        copies.write(list.copies.as_ptr())?;
        count.write(list.copies.len())
    })
}

/// Releases a list of copies. Transfers that were submitted from it go on.
///
/// Ownership: takes `list`. NULL is ignored.
/// Threads: any.
/// Errors: none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_copy_list_release(list: *mut kvlift_copy_list) {
    // SAFETY: the caller gives the handle up.
    unsafe { release(list) }
}
