use super::arguments::{
    Constants, Out, borrow_optional_array, check_reserved, constants, extensible, read_struct,
};
use super::blocks::kvlift_range;
use super::status::{guard, kvlift_status};
use crate::error::{Result, bail};
use crate::layout::{MAX_LAYERS, Shard, Share, Spare};

/// Where layers do not divide evenly, the first stages get one more, as in TensorRT-LLM.
pub const KVLIFT_SPARE_LAYERS_FIRST: i32 = 0;
/// The stages before the last do, as in vLLM.
pub const KVLIFT_SPARE_LAYERS_BEFORE_LAST: i32 = 1;
/// The last stages do, as in SGLang.
pub const KVLIFT_SPARE_LAYERS_LAST: i32 = 2;

const SPARES: Constants<Spare> = constants! {
    KVLIFT_SPARE_LAYERS_FIRST => Spare::First,
    KVLIFT_SPARE_LAYERS_BEFORE_LAST => Spare::BeforeLast,
    KVLIFT_SPARE_LAYERS_LAST => Spare::Last,
};

/// One rank of a tensor- and pipeline-parallel arrangement.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_shard {
    pub struct_size: u32,
    /// Divides the model's KV heads, or is a multiple of them; 0 means 1.
    pub tp: u32,
    /// 0 means 1.
    pub pp: u32,
    /// `stage * tp` + the rank within the stage.
    pub rank: u32,
    /// NULL, or the layers in each of the `pp` stages.
    pub stage_layers: *const u32,
    /// One of `KVLIFT_SPARE_LAYERS_*`, unless `stage_layers` is given.
    pub spare_layers: i32,
    pub reserved: u32,
}
extensible!(kvlift_shard, "KVLIFT_SHARD_INIT");

/// Some layers and KV heads.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_share {
    pub layers: kvlift_range,
    pub heads: kvlift_range,
}

impl kvlift_share {
    fn of(share: Share) -> Self {
        let [layers, heads] =
            share.map(|range| kvlift_range { start: range.start, end: range.end });
        Self { layers, heads }
    }
}

/// `pointer` is as for `read_struct`, and its array lasts for the export's call.
unsafe fn read_shard<'a>(pointer: *const kvlift_shard, name: &'static str) -> Result<Shard<'a>> {
    // SAFETY: the caller vouches for it.
    let given = unsafe { read_struct(pointer, name) }?;
    check_reserved(given.reserved, name)?;
    let (tp, pp, spare) = (
        given.tp.max(1),
        given.pp.max(1),
        SPARES.parse(given.spare_layers, &format!("{name}.spare_layers"))?,
    );
    if pp > MAX_LAYERS {
        bail!(InvalidArgument, "{name}.pp is {pp}, but the limit is {MAX_LAYERS}");
    }
    // SAFETY: the caller vouches for it.
    let stage_layers = unsafe {
        borrow_optional_array(given.stage_layers, pp as usize, &format!("{name}.stage_layers"))
    }?;
    Ok(Shard { name, tp, pp, rank: given.rank, spare, stage_layers })
}

/// Reports which of a model's layers and KV heads a rank holds. MLA has one KV head.
///
/// Ownership: borrows `shard`.
/// Threads: any.
/// Errors: `KVLIFT_ERR_OUT_OF_RANGE` for a rank outside the arrangement;
/// `KVLIFT_ERR_INVALID_ARGUMENT` if the arrangement does not fit the model.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvlift_shard_get_share(
    num_layers: u32,
    num_kv_heads: u32,
    shard: *const kvlift_shard,
    share: *mut kvlift_share,
) -> kvlift_status {
    guard(|| {
        // SAFETY: the header's contract covers both pointers.
        let (shard, out) = unsafe { (read_shard(shard, "shard")?, Out::new(share, "share")?) };
        out.write(kvlift_share::of(shard.share(num_layers, num_kv_heads)?))
    })
}

/// Reports what `src` owes `dst`, as the ranges to select in each one's own pool. They are empty if it
/// owes nothing. Over all of `src`'s ranks, `dst` gets each layer and head once, also from replicas.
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
    // SAFETY: the header's contract covers the four pointers.
    guard(|| unsafe {
        let outs = (Out::new(in_src, "in_src")?, Out::new(in_dst, "in_dst")?);
        let owed =
            read_shard(src, "src")?.owed_to(&read_shard(dst, "dst")?, num_layers, num_kv_heads)?;
        let [from, to] = owed.unwrap_or_default().map(kvlift_share::of);
        outs.0.write(from).and(outs.1.write(to))
    })
}
