//! The rules of families in which only some layers have attention. A recurrent layer's state
//! belongs to a sequence and not to its tokens, so it is left out.

use super::attention::{grouped_layer, zero_or_one};
use super::config::Config;
use super::layer::Layer;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

const LISTS: [&str; 2] = ["layer_types", "layers_block_type"];

fn attends(kind: &Value) -> Option<bool> {
    match kind.as_str()? {
        "full_attention" | "sliding_attention" | "attention" | "hybrid" => Some(true),
        "linear_attention" | "mamba" | "conv" | "moe" | "mlp" => Some(false),
        _ => None,
    }
}

/// `layer`, for each layer with attention. `pattern` says which those are, unless a list does.
pub fn where_listed(config: &Config, layer: Layer, pattern: Vec<bool>) -> Result<Vec<Layer>> {
    let first = config.per_layer(LISTS[0], pattern.len(), attends)?;
    let second = config.per_layer(LISTS[1], pattern.len(), attends)?;
    let attending = match (first, second) {
        (Some(first), Some(second)) if first != second => {
            bail!("layer_types and layers_block_type disagree")
        }
        (first, second) => first.or(second).unwrap_or(pattern),
    };
    Ok(attending.into_iter().filter(|attends| *attends).map(|_| layer).collect())
}

fn grouped(config: &Config, pattern: Vec<bool>) -> Result<Vec<Layer>> {
    where_listed(config, grouped_layer(config)?, pattern)
}

/// Layers are numbered from 0.
fn every(config: &Config, period: u32, offset: u32) -> Result<Vec<bool>> {
    Ok((0..config.layers()? as u32).map(|layer| layer % period == offset).collect())
}

/// Only the file's list says which layers have attention.
pub fn listed(config: &Config) -> Result<Vec<Layer>> {
    ensure!(LISTS.iter().any(|key| config.get(key).is_some()), "it has no layer_types");
    grouped(config, vec![false; config.layers()?])
}

/// Each layer has attention beside its recurrent state.
pub fn falcon_h1(config: &Config) -> Result<Vec<Layer>> {
    grouped(config, vec![true; config.layers()?])
}

pub fn qwen3_next(config: &Config) -> Result<Vec<Layer>> {
    let period = config.count("full_attention_interval", 4)?;
    grouped(config, every(config, period, period - 1)?)
}

pub fn olmo_hybrid(config: &Config) -> Result<Vec<Layer>> {
    let period = config.layers()?.min(4) as u32;
    grouped(config, every(config, period, period - 1)?)
}

pub fn jamba(config: &Config) -> Result<Vec<Layer>> {
    let period = config.count("attn_layer_period", 8)?;
    grouped(config, every(config, period, config.number("attn_layer_offset", 4)?)?)
}

pub fn bamba(config: &Config) -> Result<Vec<Layer>> {
    let count = config.layers()?;
    grouped(config, config.listed("attn_layer_indices", count, 0)?.unwrap_or(vec![false; count]))
}

pub fn lfm2(config: &Config) -> Result<Vec<Layer>> {
    let count = config.layers()?;
    grouped(config, config.listed("full_attn_idxs", count, 0)?.unwrap_or(vec![true; count]))
}

fn by_attn_type_list(config: &Config, usual: Vec<bool>) -> Result<Vec<Layer>> {
    grouped(config, config.per_layer("attn_type_list", usual.len(), zero_or_one)?.unwrap_or(usual))
}

/// Every layer has attention, unless `attn_type_list` says otherwise.
pub fn minimax(config: &Config) -> Result<Vec<Layer>> {
    by_attn_type_list(config, vec![true; config.layers()?])
}

/// Every other layer has attention, unless `attn_type_list` says otherwise.
pub fn alternating(config: &Config) -> Result<Vec<Layer>> {
    by_attn_type_list(config, every(config, 2, 0)?)
}

/// Its `kv_channels` is not the head size. Layers that share their weights each have a cache.
pub fn zamba2(config: &Config) -> Result<Vec<Layer>> {
    let layer = Layer::keys_and_values(config.kv_heads()?, config.count("attention_head_dim", 0)?);
    where_listed(config, layer, vec![false; config.layers()?])
}

/// Its list or its pattern gives the number of layers too.
pub fn nemotron_h(config: &Config) -> Result<Vec<Layer>> {
    const PATTERN: &str = "hybrid_override_pattern";
    let letter = |letter| match letter {
        '*' => Ok(true),
        'M' | 'E' | '-' => Ok(false),
        other => bail!("{PATTERN} has {other:?}, whose cache is not known here"),
    };
    let list = config.list(LISTS[0])?.or(config.list(LISTS[1])?);
    let pattern = match (config.get(PATTERN), list) {
        (_, Some(list)) => vec![false; list.len()],
        (Some(pattern), None) => {
            let letters =
                pattern.as_str().with_context(|| format!("{PATTERN} must be a string"))?;
            letters.chars().map(letter).collect::<Result<_>>()?
        }
        (None, None) => bail!("it has neither layers_block_type nor {PATTERN}"),
    };
    let count = pattern.len();
    if let Some(stated) = config.stated_layers()?.filter(|stated| *stated != count) {
        bail!("num_hidden_layers is {stated}, but it gives the types of {count} layers");
    }
    grouped(config, pattern)
}
