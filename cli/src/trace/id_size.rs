//! Finds how many tokens an id of a trace stands for, from what its requests say.

use super::records::Record;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// Mooncake's, and that of generated workloads.
pub const USUAL_TOKENS: u32 = 512;
pub const MOST_TOKENS: u32 = 65_536;

/// The tokens that one id stands for, if that is known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdSize {
    pub tokens: Option<u32>,
    /// How that was found, or why it was not.
    pub basis: String,
}

impl IdSize {
    pub fn known(tokens: u32, basis: &str) -> Self {
        Self { tokens: Some(tokens), basis: basis.into() }
    }
}

/// The sizes of an id that fit every request so far.
#[derive(Clone, Copy)]
struct Sizes {
    least: u64,
    most: u64,
}

impl Sizes {
    const ALL: Self = Self { least: 1, most: MOST_TOKENS as u64 };

    fn narrow(&mut self, other: Self) {
        self.least = self.least.max(other.least);
        self.most = self.most.min(other.most);
    }

    fn is_empty(&self) -> bool {
        self.least > self.most
    }

    fn contains(&self, tokens: u32) -> bool {
        (self.least..=self.most).contains(&tokens.into())
    }
}

/// Narrows the size down, request by request. Some traces give an id to a prompt's last, partly
/// filled block, and others do not.
pub struct IdSizeFinder {
    stated: Option<u32>,
    with_partial_blocks: Sizes,
    with_whole_blocks: Sizes,
    with_either: Sizes,
    /// The first request whose length fits no size that the earlier ones do.
    conflict: Option<String>,
    /// The first length that is no whole number.
    unreadable: Option<String>,
    has_lengths: bool,
}

fn whole_number(value: &Value) -> Option<u32> {
    let number = value.as_f64().filter(|number| number.fract() == 0.0)?;
    u32::try_from(number as i64).ok()
}

impl IdSizeFinder {
    pub fn new() -> Self {
        Self {
            stated: None,
            with_partial_blocks: Sizes::ALL,
            with_whole_blocks: Sizes::ALL,
            with_either: Sizes::ALL,
            conflict: None,
            unreadable: None,
            has_lengths: false,
        }
    }

    /// `request` is the number of the request that `record` is, or starts with.
    pub fn add(&mut self, record: &Record, request: usize) -> Result<()> {
        if let Some(value) = &record.block_size {
            self.add_stated(value)?;
        }
        let length = record.input_length.as_ref().or(record.input.as_ref());
        if let Some(length) = length
            && let Some(ids) = &record.hash_ids
            && !ids.is_empty()
        {
            self.add_length(length, ids.len() as u64, request);
        }
        if let Some(stated) = self.stated
            && let Some(conflict) = &self.conflict
        {
            bail!("block_size is {stated}, but {conflict}");
        }
        Ok(())
    }

    fn add_stated(&mut self, value: &Value) -> Result<()> {
        let tokens = whole_number(value).filter(|tokens| Sizes::ALL.contains(*tokens));
        let tokens = tokens.with_context(|| {
            let value = value.to_string();
            format!("block_size is {value:.60}, but must be a whole number from 1 to {MOST_TOKENS}")
        })?;
        let earlier = *self.stated.get_or_insert(tokens);
        ensure!(tokens == earlier, "block_size is {tokens}, but was {earlier} before");
        ensure!(
            self.with_either.contains(tokens),
            "block_size is {tokens}, which the lengths of earlier requests do not fit"
        );
        self.with_either = Sizes { least: tokens.into(), most: tokens.into() };
        Ok(())
    }

    fn add_length(&mut self, value: &Value, ids: u64, request: usize) {
        let Some(length) = whole_number(value).map(u64::from) else {
            let cause = || format!("request {request} has the length {:.60}", value.to_string());
            self.unreadable.get_or_insert_with(cause);
            return;
        };
        self.has_lengths = true;
        let most = length.saturating_sub(1).checked_div(ids - 1).unwrap_or(u64::MAX);
        let least = length / (ids + 1) + 1;
        self.with_partial_blocks.narrow(Sizes { least: length.div_ceil(ids), most });
        self.with_whole_blocks.narrow(Sizes { least, most: length / ids });
        self.with_either.narrow(Sizes { least, most });
        if self.with_either.is_empty() && self.conflict.is_none() {
            self.conflict = Some(format!("request {request} has {ids} ids for {length} tokens"));
        }
    }

    pub fn finish(self) -> IdSize {
        let unknown = |basis| IdSize { tokens: None, basis };
        if let Some(tokens) = self.stated {
            return IdSize::known(tokens, "the trace's block_size");
        }
        if let Some(cause) = self.unreadable {
            return unknown(cause);
        }
        if let Some(conflict) = self.conflict {
            return unknown(format!(
                "{conflict}, and no size fits that and the requests before it"
            ));
        }
        if !self.has_lengths {
            return IdSize::known(USUAL_TOKENS, "assumed, as the trace gives no lengths");
        }
        let mut readings = [self.with_partial_blocks, self.with_whole_blocks].into_iter();
        let sizes = readings.find(|sizes| !sizes.is_empty()).unwrap_or(self.with_either);
        if let Some(size) = Self::only_size(sizes) {
            return size;
        }
        let range = format!("the trace's lengths fit {} to {}", sizes.least, sizes.most);
        match sizes.contains(USUAL_TOKENS) {
            true => IdSize::known(USUAL_TOKENS, &format!("assumed, as {range}")),
            false => unknown(range),
        }
    }

    /// The one size that fits, or else the one power of two.
    fn only_size(sizes: Sizes) -> Option<IdSize> {
        let Sizes { least, most } = sizes;
        if least == most {
            return Some(IdSize::known(least as u32, "from the trace's lengths"));
        }
        let power = least.next_power_of_two();
        let basis = format!("the only power of two from {least} to {most}, which the lengths fit");
        let is_only_power = power <= most && 2 * power > most;
        if is_only_power { Some(IdSize::known(power as u32, &basis)) } else { None }
    }
}
