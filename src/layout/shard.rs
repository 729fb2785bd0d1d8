//! Which layers, heads and tokens a rank holds under pipeline, tensor and context parallelism, and
//! which of them it sends to a rank of another arrangement.

use super::token_split::{Run, TokenSplit};
use crate::error::{Result, bail};
use std::ops::Range;

/// Which stages get a layer more, where the layers do not divide evenly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spare {
    First,
    BeforeLast,
    Last,
}

/// How the ranks of one stage are numbered under context parallelism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpRanks {
    /// Neighbouring ranks split the tokens.
    Inner,
    /// Neighbouring ranks split the heads.
    Outer,
    /// As `Inner`, but `tp` counts all the ranks of a stage.
    WithinTp,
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
    pub cp: u32,
    pub cp_ranks: CpRanks,
    pub cp_interleave: u32,
    pub cp_first: u32,
}

/// Where a rank stands in its arrangement.
#[derive(Clone, Copy)]
struct Place {
    stage: u32,
    /// Among the ranks of its stage.
    in_stage: u32,
    /// Among the `tp` ranks of its stage that hold the same tokens.
    tp_rank: u32,
    tp: u32,
    cp_rank: u32,
}

impl Place {
    /// How many neighbouring values of `tp_rank` have the same heads.
    fn replicas(&self, heads: u32) -> u32 {
        (self.tp / heads).max(1)
    }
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
    /// Those of the source and of the destination.
    splits: Option<[TokenSplit; 2]>,
}

impl Owed {
    /// The tokens, among a request's `tokens`, of which the source sends those layers and heads.
    pub fn runs(&self, tokens: Range<u32>) -> impl Iterator<Item = Run> + use<> {
        self.splits.map(|splits| TokenSplit::common_runs(splits, tokens)).into_iter().flatten()
    }
}

impl Shard<'_> {
    /// What this rank holds, in the model's own numbering.
    pub fn share(&self, layers: u32, heads: u32) -> Result<Share> {
        let place @ Place { stage, tp_rank, tp, .. } = self.place()?;
        self.check_model(layers, heads, tp)?;
        let own_heads = (heads / tp).max(1);
        let first_head = tp_rank / place.replicas(heads) * own_heads;
        Ok(Share {
            layers: self.first_layer(stage, layers)..self.first_layer(stage + 1, layers),
            heads: first_head..first_head + own_heads,
        })
    }

    pub fn tokens(&self) -> Result<TokenSplit> {
        let cp = u64::from(self.cp);
        let turn = (u64::from(self.place()?.cp_rank) + cp - u64::from(self.cp_first)) % cp;
        Ok(TokenSplit::new(self.cp, turn as u32, self.cp_interleave))
    }

    fn place(&self) -> Result<Place> {
        let Self { name, mut tp, pp, cp, rank, cp_first, .. } = *self;
        if cp_first >= cp {
            bail!(OutOfRange, "{name}.cp_first is {cp_first}, but must be below cp, {cp}");
        }
        if self.cp_ranks == CpRanks::WithinTp {
            if !tp.is_multiple_of(cp) {
                bail!(
                    InvalidArgument,
                    "{name}.cp is {cp}, but with KVLIFT_CP_RANKS_WITHIN_TP it must divide tp, {tp}"
                );
            }
            tp /= cp;
        }
        let stage_ranks = u64::from(tp) * u64::from(cp);
        let stage = (u64::from(rank) / stage_ranks) as u32;
        if stage >= pp {
            bail!(
                OutOfRange,
                "{name}.rank is {rank}, but there are {pp} stages of {stage_ranks} ranks"
            );
        }
        let in_stage = (u64::from(rank) % stage_ranks) as u32;
        let (tp_rank, cp_rank) = match self.cp_ranks {
            CpRanks::Inner | CpRanks::WithinTp => (in_stage / cp, in_stage % cp),
            CpRanks::Outer => (in_stage % tp, in_stage / tp),
        };
        Ok(Place { stage, in_stage, tp_rank, tp, cp_rank })
    }

    /// `tp` ranks split the heads.
    fn check_model(&self, layers: u32, heads: u32, tp: u32) -> Result<()> {
        let Self { name, pp, .. } = *self;
        if layers < pp || heads == 0 {
            bail!(
                InvalidArgument,
                "num_layers is {layers} and num_kv_heads {heads}, but they must be at least {name}.pp, {pp}, and 1"
            );
        }
        if !heads.is_multiple_of(tp) && !tp.is_multiple_of(heads) {
            let field = if tp == self.tp { "tp" } else { "tp / cp" };
            bail!(
                InvalidArgument,
                "{name}.{field} is {tp}, but must divide num_kv_heads, {heads}, or be a multiple of it"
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

    /// What this rank sends to `dst`. Of several ranks with the same heads and tokens only one sends
    /// to each receiver, and they take the receivers in turn.
    pub fn owed_to(&self, dst: &Shard, layers: u32, heads: u32) -> Result<Owed> {
        let src_share = self.share(layers, heads)?;
        let dst_share = dst.share(layers, heads)?;
        let common = src_share.intersection(&dst_share);
        let place = self.place()?;
        let replicas = place.replicas(heads);
        let is_sender = place.tp_rank % replicas == dst.place()?.in_stage % replicas;
        if !is_sender || common.layers.is_empty() || common.heads.is_empty() {
            return Ok(Owed::default());
        }
        Ok(Owed {
            in_src: common.within(&src_share),
            in_dst: common.within(&dst_share),
            splits: Some([self.tokens()?, dst.tokens()?]),
        })
    }
}
