//! Resharding between arrangements of tensor and pipeline parallelism.

use super::arguments::{
    Constants, Out, borrow_optional_array, check_reserved, constants, extensible, read_struct,
};
use super::blocks::kvlift_range;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{MAX_LAYERS, Shard, Share, Spare};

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

/// One rank of a deployment with tensor and pipeline parallelism.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_shard {
    pub struct_size: u32,
    /// The degree of tensor parallelism; 0 means 1. It must divide the model's number of KV heads,
    /// or be a multiple of it, in which case several ranks hold replicas of each head.
    pub tp: u32,
    /// The number of pipeline stages, at most 16384; 0 means 1.
    pub pp: u32,
    /// The rank's pipeline stage times `tp`, plus its rank within that stage.
    pub rank: u32,
    /// NULL, or the number of layers in each of the `pp` stages.
    pub stage_layers: *const u32,
    /// One of `KVLIFT_SPARE_LAYERS_*`. It has no effect if `stage_layers` is given.
    pub spare_layers: i32,
    pub reserved: u32,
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
    fn of(share: Share) -> Self {
        Self {
            layers: kvlift_range { start: share.layers.start, end: share.layers.end },
            heads: kvlift_range { start: share.heads.start, end: share.heads.end },
        }
    }
}

/// `pointer` is as for `read_struct`, and its array lasts for the export's call.
unsafe fn read_shard<'a>(pointer: *const kvlift_shard, name: &'static str) -> Result<Shard<'a>> {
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
    Ok(Shard { name, tp, pp, rank: given.rank, spare, stage_layers })
}

/// Reports which of a model's layers and KV heads a rank holds, in the model's own numbering. For
/// MLA, give one KV head.
///
/// Ownership: borrows `shard`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` unless `rank` is below `tp * pp`;
/// `KVLIFT_ERR_INVALID_ARGUMENT` if `tp`, `pp` or `stage_layers` does not fit the model.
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

/// Reports which layers and KV heads the rank `src` must send to the rank `dst` of another
/// deployment. `*in_src` and `*in_dst` are the ranges to select in each rank's own pool. They are
/// empty if there is nothing to send. Over all the source ranks, `dst` receives each of its layers
/// and heads exactly once, even if several sources hold replicas of a head.
///
/// Ownership: borrows both shards.
/// Threads: any.
/// Errors: as `kvlift_shard_get_share`.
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
        let owed = src.owed_to(&dst, num_layers, num_kv_heads)?;
        in_src.write(kvlift_share::of(owed.in_src))?;
        in_dst.write(kvlift_share::of(owed.in_dst))
    })
}
