//! Which layers and heads a rank holds under tensor and pipeline parallelism, and which of them it
//! sends to a rank of another arrangement.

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

/// Some of a model's layers and KV heads.
#[derive(Default)]
pub struct Share {
    pub layers: Range<u32>,
    pub heads: Range<u32>,
}

impl Share {
    fn intersection(&self, other: &Self) -> Self {
        Self {
            layers: self.layers.start.max(other.layers.start)
                ..self.layers.end.min(other.layers.end),
            heads: self.heads.start.max(other.heads.start)..self.heads.end.min(other.heads.end),
        }
    }

    /// Counted from the first layer and head of `whole`, which contains it.
    fn within(&self, whole: &Self) -> Self {
        Self {
            layers: self.layers.start - whole.layers.start..self.layers.end - whole.layers.start,
            heads: self.heads.start - whole.heads.start..self.heads.end - whole.heads.start,
        }
    }
}

/// What one rank sends to another, in the numbering of each one's pool. The default is nothing.
#[derive(Default)]
pub struct Owed {
    pub in_src: Share,
    pub in_dst: Share,
}

impl Shard<'_> {
    /// What this rank holds, in the model's own numbering.
    pub fn share(&self, layers: u32, heads: u32) -> Result<Share> {
        self.check(layers, heads)?;
        let stage = self.rank / self.tp;
        let own_heads = (heads / self.tp).max(1);
        let first_head = self.rank % self.tp / self.replicas(heads) * own_heads;
        Ok(Share {
            layers: self.first_layer(stage, layers)..self.first_layer(stage + 1, layers),
            heads: first_head..first_head + own_heads,
        })
    }

    fn check(&self, layers: u32, heads: u32) -> Result<()> {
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
        if let Some(counts) = self.stage_layers {
            let total: u64 = counts.iter().copied().map(u64::from).sum();
            if total != u64::from(layers) {
                bail!(
                    InvalidArgument,
                    "{name}.stage_layers add up to {total}, but num_layers is {layers}"
                );
            }
        }
        Ok(())
    }

    /// How many of the model's layers the stages before `stage` hold.
    fn first_layer(&self, stage: u32, layers: u32) -> u32 {
        if let Some(counts) = self.stage_layers {
            return counts[..stage as usize].iter().sum();
        }
        let each = layers / self.pp;
        let spare = layers % self.pp;
        let first_longer = match self.spare {
            Spare::First => 0,
            Spare::BeforeLast => self.pp - 1 - spare,
            Spare::Last => self.pp - spare,
        };
        stage * each + stage.saturating_sub(first_longer).min(spare)
    }

    /// How many neighbouring ranks hold the same heads.
    fn replicas(&self, heads: u32) -> u32 {
        (self.tp / heads).max(1)
    }

    /// What this rank sends to `dst`. Of several ranks with the same heads only one sends to each
    /// receiver, and they take the receivers in turn.
    pub fn owed_to(&self, dst: &Shard, layers: u32, heads: u32) -> Result<Owed> {
        let src_share = self.share(layers, heads)?;
        let dst_share = dst.share(layers, heads)?;
        let common = src_share.intersection(&dst_share);
        let replicas = self.replicas(heads);
        let is_sender = self.rank % replicas == dst.rank % dst.tp % replicas;
        if !is_sender || common.layers.is_empty() || common.heads.is_empty() {
            return Ok(Owed::default());
        }
        Ok(Owed { in_src: common.within(&src_share), in_dst: common.within(&dst_share) })
    }
}
