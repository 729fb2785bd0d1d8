//! Which layers and heads a rank holds under tensor and pipeline parallelism, and owes to another.

use crate::error::{Result, bail};
use std::ops::Range;

/// Which stages get a layer more, where the layers do not divide evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spare {
    First,
    BeforeLast,
    Last,
}

/// One rank of one arrangement. The field names are those of `kvlift_shard`.
#[derive(Clone, Copy)]
pub struct Shard<'a> {
    /// The argument's name, for errors.
    pub name: &'static str,
    pub tp: u32,
    pub pp: u32,
    pub rank: u32,
    pub spare: Spare,
    /// One for each stage.
    pub stage_layers: Option<&'a [u32]>,
}

/// Layers and heads.
pub type Share = [Range<u32>; 2];

impl Shard<'_> {
    /// In the model's own numbering.
    pub fn share(&self, layers: u32, heads: u32) -> Result<Share> {
        let Self { name, tp, pp, rank, .. } = *self;
        if layers < pp || heads == 0 {
            bail!(
                InvalidArgument,
                "num_layers is {layers} and num_kv_heads {heads}, but they must be at least {name}.pp, {pp}, and 1"
            );
        }
        if u64::from(rank) >= u64::from(tp) * u64::from(pp) {
            bail!(OutOfRange, "{name}.rank is {rank}, but must be below tp x pp, {tp} x {pp}");
        }
        if !heads.is_multiple_of(tp) && !tp.is_multiple_of(heads) {
            bail!(
                InvalidArgument,
                "{name}.tp is {tp}, but must divide num_kv_heads, {heads}, or be a multiple of it"
            );
        }
        let sum = |counts: &[u32]| counts.iter().copied().map(u64::from).sum::<u64>();
        if let Some(total) = self.stage_layers.map(sum).filter(|total| *total != u64::from(layers))
        {
            bail!(
                InvalidArgument,
                "{name}.stage_layers add up to {total}, but num_layers is {layers}"
            );
        }
        let (each, spare) = (layers / pp, layers % pp);
        let first_longer = match self.spare {
            Spare::First => 0,
            Spare::BeforeLast => pp - 1 - spare,
            Spare::Last => pp - spare,
        };
        let start = |stage: u32| match self.stage_layers {
            Some(counts) => sum(&counts[..stage as usize]) as u32,
            None => stage * each + stage.saturating_sub(first_longer).min(spare),
        };
        let (stage, own_heads) = (rank / tp, (heads / tp).max(1));
        let first_head = rank % tp / self.replicas(heads) * own_heads;
        Ok([start(stage)..start(stage + 1), first_head..first_head + own_heads])
    }

    /// How many neighbouring ranks hold the same heads.
    fn replicas(&self, heads: u32) -> u32 {
        (self.tp / heads).max(1)
    }

    /// What this rank sends to `dst`, in the numbering of its own pool and then of `dst`'s. Of
    /// replicas only one sends, and they take the receivers in turn.
    pub fn owed_to(&self, dst: &Shard, layers: u32, heads: u32) -> Result<Option<[Share; 2]>> {
        let (shares, replicas) =
            ([self.share(layers, heads)?, dst.share(layers, heads)?], self.replicas(heads));
        let common = [0, 1].map(|axis| {
            shares[0][axis].start.max(shares[1][axis].start)
                ..shares[0][axis].end.min(shares[1][axis].end)
        });
        let sends = self.rank % replicas == dst.rank % dst.tp % replicas
            && !common.iter().any(Range::is_empty);
        Ok(sends.then(|| {
            shares.map(|own| {
                [0, 1].map(|axis| {
                    common[axis].start - own[axis].start..common[axis].end - own[axis].start
                })
            })
        }))
    }
}
