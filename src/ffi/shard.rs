//! Resharding between arrangements of tensor, pipeline and context parallelism.

use super::arguments::{
    Constants, Out, borrow_optional_array, check_reserved, constants, extensible, read_struct,
};
use super::blocks::kvlift_range;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{CpRanks, MAX_LAYERS, Owed, Shard, Share, Spare};
use std::ops::Range;

/// If the layers do not divide evenly among the pipeline stages, the first stages each get one
/// extra, as in TensorRT-LLM.
pub const KVLIFT_SPARE_LAYERS_FIRST: i32 = 0;
/// The stages just before the last one each get an extra layer, as in vLLM.
pub const KVLIFT_SPARE_LAYERS_BEFORE_LAST: i32 = 1;
/// The last stages each get an extra layer, as in SGLang.
pub const KVLIFT_SPARE_LAYERS_LAST: i32 = 2;

const SPARES: Constants<Spare> = constants! {
    KVLIFT_SPARE_LAYERS_FIRST => Spare::First,
    KVLIFT_SPARE_LAYERS_BEFORE_LAST => Spare::BeforeLast,
    KVLIFT_SPARE_LAYERS_LAST => Spare::Last,
};

/// A stage has `tp * cp` ranks, numbered `tp_rank * cp + cp_rank`, as in TensorRT-LLM's Helix.
pub const KVLIFT_CP_RANKS_INNER: i32 = 0;
/// A stage has `tp * cp` ranks, numbered `cp_rank * tp + tp_rank`, as with vLLM's prefill context
/// parallelism and SGLang's attention context parallelism.
pub const KVLIFT_CP_RANKS_OUTER: i32 = 1;
/// A stage has `tp` ranks. Each `cp` neighbours split the tokens and hold the same heads, so the
/// heads are split `tp / cp` ways. This is the decode context parallelism of vLLM and SGLang.
pub const KVLIFT_CP_RANKS_WITHIN_TP: i32 = 2;

const CP_RANKS: Constants<CpRanks> = constants! {
    KVLIFT_CP_RANKS_INNER => CpRanks::Inner,
    KVLIFT_CP_RANKS_OUTER => CpRanks::Outer,
    KVLIFT_CP_RANKS_WITHIN_TP => CpRanks::WithinTp,
};

/// The most tokens that one call reshards.
pub const KVLIFT_MAX_RESHARD_TOKENS: u32 = 16777216;

/// One rank of a deployment with tensor, pipeline and context parallelism.
///
/// Under context parallelism, `cp` ranks take a request's tokens in turn, `cp_interleave` at a time.
/// Each keeps its own tokens in order and with no gaps, in blocks of its own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_shard {
    pub struct_size: u32,
    /// The degree of tensor parallelism; 0 means 1. It must divide the model's number of KV heads,
    /// or be a multiple of it, in which case several ranks hold replicas of each head.
    pub tp: u32,
    /// The number of pipeline stages, at most 16384; 0 means 1.
    pub pp: u32,
    /// The rank's pipeline stage times the number of ranks in a stage, plus its rank within that
    /// stage. Without context parallelism, a stage has `tp` ranks.
    pub rank: u32,
    /// NULL, or the number of layers in each of the `pp` stages.
    pub stage_layers: *const u32,
    /// One of `KVLIFT_SPARE_LAYERS_*`. It has no effect if `stage_layers` is given.
    pub spare_layers: i32,
    pub reserved: u32,
    /// The degree of context parallelism; 0 means 1.
    pub cp: u32,
    /// One of `KVLIFT_CP_RANKS_*`.
    pub cp_ranks: i32,
    /// How many consecutive tokens a rank takes in its turn; 0 means 1.
    pub cp_interleave: u32,
    /// Which of the `cp` ranks holds the request's first token.
    pub cp_first: u32,
}
extensible!(kvlift_shard, "KVLIFT_SHARD_INIT");

/// A range of layers and a range of KV heads.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_share {
    pub layers: kvlift_range,
    pub heads: kvlift_range,
}

impl kvlift_share {
    pub(super) fn of(share: Share) -> Self {
        Self { layers: kvlift_range::of(&share.layers), heads: kvlift_range::of(&share.heads) }
    }
}

/// `pointer` is as for `read_struct`, and its array lasts for the export's call.
pub(super) unsafe fn read_shard<'a>(
    pointer: *const kvlift_shard,
    name: &'static str,
) -> Result<Shard<'a>> {
    // SAFETY: the caller vouches for it.
    let given = unsafe { read_struct(pointer, name) }?;
    check_reserved(given.reserved, name)?;
    let tp = given.tp.max(1);
    let pp = given.pp.max(1);
    let spare = SPARES.parse(given.spare_layers, &format!("{name}.spare_layers"))?;
    if pp > MAX_LAYERS {
        bail!(InvalidArgument, "{name}.pp is {pp}, but the limit is {MAX_LAYERS}");
    }
    // SAFETY: the caller vouches for it.
    let stage_layers = unsafe {
        borrow_optional_array(given.stage_layers, pp as usize, &format!("{name}.stage_layers"))
    }?;
    Ok(Shard {
        name,
        tp,
        pp,
        rank: given.rank,
        spare,
        stage_layers,
        cp: given.cp.max(1),
        cp_ranks: CP_RANKS.parse(given.cp_ranks, &format!("{name}.cp_ranks"))?,
        cp_interleave: given.cp_interleave.max(1),
        cp_first: given.cp_first,
    })
}

fn read_tokens(kvlift_range { start, end }: kvlift_range) -> Result<Range<u32>> {
    if start > end {
        bail!(InvalidArgument, "tokens is [{start}, {end}), which ends before it starts");
    }
    Ok(start..end)
}

pub(super) fn read_tokens_to_reshard(tokens: kvlift_range) -> Result<Range<u32>> {
    let Range { start, end } = read_tokens(tokens)?;
    if end - start > KVLIFT_MAX_RESHARD_TOKENS {
        bail!(
            OutOfRange,
            "tokens is [{start}, {end}), but the limit is {KVLIFT_MAX_RESHARD_TOKENS} tokens"
        );
    }
    Ok(start..end)
}

/// Reports which of a model's layers and KV heads a rank holds, in the model's own numbering. For
/// MLA, give one KV head. Under context parallelism it holds them for only some tokens: see
/// `kvlift_shard_get_tokens`.
///
/// Ownership: borrows `shard`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` if `rank` or `cp_first` is not one of the deployment's;
/// `KVLIFT_ERR_INVALID_ARGUMENT` if `tp`, `pp`, `cp` or `stage_layers` does not fit the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_shard_get_share(
    num_layers: u32,
    num_kv_heads: u32,
    shard: *const kvlift_shard,
    share: *mut kvlift_share,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let shard = read_shard(shard, "shard")?;
        let out = Out::new(share, "share")?;
        out.write(kvlift_share::of(shard.share(num_layers, num_kv_heads)?))
    })
}

/// Reports which of a request's `tokens` a rank holds. `*held` counts only that rank's tokens, so
/// it is the token range to select in the rank's blocks for the request. Unless `positions` is
/// NULL, it gets the position in the request of each of those tokens, and has room for `capacity`.
///
/// Ownership: borrows `shard`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` if `rank` or `cp_first` is not one of the deployment's, or if
/// `positions` has too little room; `KVLIFT_ERR_INVALID_ARGUMENT` if `cp` does not fit `tp`, or
/// `tokens` ends before it starts.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_shard_get_tokens(
    shard: *const kvlift_shard,
    tokens: kvlift_range,
    held: *mut kvlift_range,
    positions: *mut u32,
    capacity: usize,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers. The comment above demands room for
    // `capacity` positions, and no more are written.
    guard(|| unsafe {
        let split = read_shard(shard, "shard")?.tokens()?;
        let out = Out::new(held, "held")?;
        let indices = split.indices(&read_tokens(tokens)?);
        if Out::optional(positions, "positions")?.is_some() {
            let count = indices.len();
            if capacity < count {
                bail!(OutOfRange, "capacity is {capacity}, but the rank holds {count} tokens");
            }
            for (place, index) in indices.clone().enumerate() {
                positions.add(place).write(split.position(index) as u32);
            }
        }
        out.write(kvlift_range::of(&indices))
    })
}

/// Reports which layers and KV heads the rank `src` must send to the rank `dst` of another
/// deployment. `*in_src` and `*in_dst` are the ranges to select in each rank's own pool. They are
/// empty if there is nothing to send. Over all the source ranks, `dst` receives each of its layers
/// and heads exactly once, even if several sources hold replicas of a head.
///
/// Ownership: borrows both shards.
/// Threads: any.
/// Errors: as `kvlift_shard_get_share`; `KVLIFT_ERR_UNSUPPORTED` if either shard has context
/// parallelism, which takes `kvlift_shard_get_copies`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_shard_get_owed(
    num_layers: u32,
    num_kv_heads: u32,
    src: *const kvlift_shard,
    dst: *const kvlift_shard,
    in_src: *mut kvlift_share,
    in_dst: *mut kvlift_share,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let in_src = Out::new(in_src, "in_src")?;
        let in_dst = Out::new(in_dst, "in_dst")?;
        let src = read_shard(src, "src")?;
        let dst = read_shard(dst, "dst")?;
        if let Some(Shard { name, cp, .. }) = [src, dst].into_iter().find(|shard| shard.cp > 1) {
            bail!(
                Unsupported,
                "{name}.cp is {cp}, but this call knows no tokens and needs 1: use kvlift_shard_get_copies"
            );
        }
        let owed = src.owed_to(&dst, num_layers, num_kv_heads)?;
        in_src.write(kvlift_share::of(owed.in_src))?;
        in_dst.write(kvlift_share::of(owed.in_dst))
    })
}

/// As `kvlift_shard_get_owed`, for shards that may have context parallelism. `src` owes those layers
/// and heads for the `*count` of a request's `tokens` that both ranks hold. If it owes nothing, the
/// ranges are empty and `*count` is 0. Over all the source ranks, `dst` receives each of its layers,
/// heads and tokens exactly once. This tells a rank whom it will send to or hear from; to move the
/// bytes, use `kvlift_shard_get_copies`.
///
/// Ownership: borrows both shards.
/// Threads: any.
/// Errors: as `kvlift_shard_get_share`; `KVLIFT_ERR_INVALID_ARGUMENT` if `tokens` ends before it
/// starts; `KVLIFT_ERR_OUT_OF_RANGE` for more than `KVLIFT_MAX_RESHARD_TOKENS`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_shard_get_owed_tokens(
    num_layers: u32,
    num_kv_heads: u32,
    tokens: kvlift_range,
    src: *const kvlift_shard,
    dst: *const kvlift_shard,
    in_src: *mut kvlift_share,
    in_dst: *mut kvlift_share,
    count: *mut u32,
) -> kvlift_status {
    // SAFETY: the header's contract covers the pointers.
    guard(|| unsafe {
        let in_src = Out::new(in_src, "in_src")?;
        let in_dst = Out::new(in_dst, "in_dst")?;
        let out = Out::new(count, "count")?;
        let src = read_shard(src, "src")?;
        let dst = read_shard(dst, "dst")?;
        let owed = src.owed_to(&dst, num_layers, num_kv_heads)?;
        let count = owed.runs(read_tokens_to_reshard(tokens)?).map(|run| run.count).sum();
        let owed = if count == 0 { Owed::default() } else { owed };
        in_src.write(kvlift_share::of(owed.in_src))?;
        in_dst.write(kvlift_share::of(owed.in_dst))?;
        out.write(count)
    })
}
