//! The rules of families with latent attention (MLA), which keeps one row a token.

use super::config::Config;
use super::hybrid;
use super::layer::Layer;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// The row has the latent values and then the rotary ones. The arguments are the defaults.
pub fn latent_layer(config: &Config, rank: u32, rotary: u32) -> Result<Layer> {
    ensure!(config.flag("use_mla", true)?, "use_mla is false, but its family is known with MLA");
    Ok(Layer::row(config.count("kv_lora_rank", rank)? + config.count("qk_rope_head_dim", rotary)?))
}

fn in_every_layer(config: &Config, layer: Layer, kinds: &[&str]) -> Result<Vec<Layer>> {
    let count = config.layers()?;
    config.per_layer("layer_types", count, |kind| kinds.contains(&kind.as_str()?).then_some(()))?;
    Ok(vec![layer; count])
}

pub fn deepseek(config: &Config) -> Result<Vec<Layer>> {
    in_every_layer(config, latent_layer(config, 512, 64)?, &["full_attention"])
}

pub fn mistral4(config: &Config) -> Result<Vec<Layer>> {
    in_every_layer(config, latent_layer(config, 256, 64)?, &["full_attention"])
}

pub fn minicpm3(config: &Config) -> Result<Vec<Layer>> {
    in_every_layer(config, latent_layer(config, 256, 32)?, &["full_attention"])
}

/// Each of its `num_layers` attends twice.
pub fn longcat(config: &Config) -> Result<Vec<Layer>> {
    let count = 2 * config.count("num_layers", 28)?;
    let stated = config.number("num_hidden_layers", count)?;
    ensure!(stated == count, "num_hidden_layers is {stated}, but num_layers gives {count}");
    Ok(vec![latent_layer(config, 512, 64)?; count as usize])
}

pub fn kimi_linear(config: &Config) -> Result<Vec<Layer>> {
    let count = config.layers()?;
    let listed = match config.nested("linear_attn_config")? {
        Some(settings) => settings.listed("full_attn_layers", count, 1)?,
        None => None,
    };
    let usual = || (0..count).map(|layer| layer > 0 && layer % 4 == 0).collect();
    hybrid::where_listed(config, latent_layer(config, 512, 64)?, listed.unwrap_or_else(usual))
}

/// DeepSeek's sparse attention: each layer with an indexer also keeps that indexer's keys.
pub fn indexed(config: &Config) -> Result<Vec<Layer>> {
    let kinds = ["indexed_attention", "deepseek_sparse_attention"];
    let mut layers = in_every_layer(config, latent_layer(config, 512, 64)?, &kinds)?;
    let keys = Layer::row(config.count("index_head_dim", 128)?);
    let indexers = indexers(config, layers.len())?;
    layers.extend(indexers.into_iter().filter(|has_one| *has_one).map(|_| keys));
    Ok(layers)
}

/// Sparse attention in which a layer may read the rows of an earlier one.
pub fn mistral_large4(config: &Config) -> Result<Vec<Layer>> {
    let mut layers = indexed(config)?;
    let sources = config.per_layer("kv_source_layers", config.layers()?, Value::as_u64)?;
    let readers = sources.iter().flatten().zip(0..).filter(|(source, layer)| *source != layer);
    layers.drain(..readers.count());
    Ok(layers)
}

/// For each layer, whether it has an indexer. The others reuse an earlier layer's choice of tokens.
fn indexers(config: &Config, count: usize) -> Result<Vec<bool>> {
    const PATTERN: &str = "index_topk_pattern";
    let meaning = |kind: &str| match kind {
        "full" | "F" => Some(true),
        "shared" | "S" => Some(false),
        _ => None,
    };
    let entry = |kind: &Value| meaning(kind.as_str()?);
    if let Some(listed) = config.per_layer("indexer_types", count, entry)? {
        return Ok(listed);
    }
    if let Some(Value::String(letters)) = config.get(PATTERN) {
        let pattern: Option<Vec<_>> = letters.split_inclusive(|_| true).map(meaning).collect();
        return pattern
            .filter(|pattern| pattern.len() == count)
            .with_context(|| format!("{PATTERN} must have F or S for each of its {count} layers"));
    }
    if let Some(listed) = config.per_layer(PATTERN, count, entry)? {
        return Ok(listed);
    }
    let period = config.count("index_topk_freq", 1)?;
    let offset = config.number("index_skip_topk_offset", 2)?;
    Ok((1..=count as u32).map(|layer| layer.saturating_sub(offset) % period == 0).collect())
}

pub fn compressed(_: &Config) -> Result<Vec<Layer>> {
    bail!("its family compresses several tokens into one cell, so a token has no size of its own")
}
