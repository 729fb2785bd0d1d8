//! The rules of families whose layers keep keys and values.

use super::config::Config;
use super::layer::Layer;
use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

/// Grouped-query attention, as in Llama.
pub fn grouped_layer(config: &Config) -> Result<Layer> {
    let size = config.head_size()?;
    let value_size = config.number("v_head_dim", size)?;
    ensure!(value_size == size, "v_head_dim is {value_size}, but must equal the keys' {size}");
    Ok(Layer::keys_and_values(config.kv_heads()?, size))
}

/// For each layer, whether it has a window. Such a layer holds as much for a token as any other.
fn windows(config: &Config) -> Result<Option<Vec<bool>>> {
    config.per_layer("layer_types", config.layers()?, |kind| match kind.as_str()? {
        "full_attention" | "attention" => Some(false),
        "sliding_attention" | "chunked_attention" => Some(true),
        _ => None,
    })
}

fn in_every_layer(config: &Config, layer: Layer) -> Result<Vec<Layer>> {
    windows(config)?;
    Ok(vec![layer; config.layers()?])
}

fn with_heads(config: &Config, heads: u32) -> Result<Vec<Layer>> {
    in_every_layer(config, Layer::keys_and_values(heads, config.derived_head_size()?))
}

pub fn grouped(config: &Config) -> Result<Vec<Layer>> {
    in_every_layer(config, grouped_layer(config)?)
}

/// Grouped-query attention whose heads always divide `hidden_size` among them.
pub fn grouped_by_width(config: &Config) -> Result<Vec<Layer>> {
    with_heads(config, config.kv_heads()?)
}

/// Each query head has keys and values of its own.
pub fn multi_head(config: &Config) -> Result<Vec<Layer>> {
    let heads = config.query_heads()?;
    let stated = config.kv_heads()?;
    ensure!(stated == heads, "num_key_value_heads is {stated}, but its family always has {heads}");
    with_heads(config, heads)
}

pub fn falcon(config: &Config) -> Result<Vec<Layer>> {
    let is_multi_query = config.flag("multi_query", true)?;
    match config.flag("new_decoder_architecture", false)? {
        true => grouped_by_width(config),
        false if is_multi_query => with_heads(config, 1),
        false => multi_head(config),
    }
}

pub fn gpt_bigcode(config: &Config) -> Result<Vec<Layer>> {
    let heads = if config.flag("multi_query", true)? { 1 } else { config.query_heads()? };
    with_heads(config, heads)
}

pub fn chatglm(config: &Config) -> Result<Vec<Layer>> {
    let heads = match config.flag("multi_query_attention", false)? {
        true => config.stated_kv_heads()?.unwrap_or(1),
        false => config.query_heads()?,
    };
    with_heads(config, heads)
}

pub fn dbrx(config: &Config) -> Result<Vec<Layer>> {
    let heads = match config.nested("attn_config")? {
        Some(attention) => attention.count("kv_n_heads", 1)?,
        None => 1,
    };
    with_heads(config, heads)
}

pub fn mpt(config: &Config) -> Result<Vec<Layer>> {
    let kind = config.nested("attn_config")?.and_then(|attention| attention.get("attn_type"));
    if let Some(kind) = kind.filter(|kind| *kind != "multihead_attention") {
        bail!("attn_type is {:.60}, whose cache is not known here", kind.to_string());
    }
    multi_head(config)
}

/// Its layers with cross-attention hold an image's keys, and nothing for a token of text.
pub fn mllama(config: &Config) -> Result<Vec<Layer>> {
    let layers = grouped_by_width(config)?;
    let usual = || (0..layers.len()).map(|layer| layer % 5 == 3 && layer < 40).collect();
    let crosses = config.listed("cross_attention_layers", layers.len(), 0)?.unwrap_or_else(usual);
    Ok(vec![layers[0]; crosses.iter().filter(|crosses| !**crosses).count()])
}

/// Each layer may have its own number of heads, or no attention.
pub fn nemotron_nas(config: &Config) -> Result<Vec<Layer>> {
    let blocks = config.list("block_configs")?.context("it has no block_configs")?;
    let count = config.layers()?;
    ensure!(
        blocks.len() == count,
        "block_configs has {} entries, but there are {count} layers",
        blocks.len()
    );
    let query_heads = config.query_heads()?;
    let size = config.head_size()?;
    let mut layers = Vec::new();
    for block in blocks {
        let attention = Config::within("each of block_configs", block)?.nested("attention")?;
        let attention = attention.context("an entry of block_configs has no attention")?;
        if attention.flag("no_op", false)? || attention.flag("replace_with_linear", false)? {
            continue;
        }
        let group = attention.count("n_heads_in_group", 0)?;
        ensure!(
            query_heads % group == 0,
            "n_heads_in_group is {group}, which does not divide its {query_heads} heads"
        );
        layers.push(Layer::keys_and_values(query_heads / group, size));
    }
    Ok(layers)
}

/// Keys are wider than values, so the two are one row a head. Windowed layers have more heads.
pub fn mimo_v2(config: &Config) -> Result<Vec<Layer>> {
    let heads = config.kv_heads()?;
    let count = config.layers()?;
    let key = config.head_size()?;
    let value = config.count("v_head_dim", 128)?;
    let full = Layer { roles: 1, heads, head_size: key + value };
    let windowed = Layer {
        roles: 1,
        heads: config.count("swa_num_key_value_heads", 2 * heads)?,
        head_size: config.count("swa_head_dim", key)? + config.count("swa_v_head_dim", value)?,
    };
    let pattern = config.per_layer("hybrid_layer_pattern", count, zero_or_one)?;
    let usual = || (1..=count).map(|layer| layer > 1 && layer % 6 != 0).collect();
    let windows = windows(config)?.or(pattern).unwrap_or_else(usual);
    Ok(windows.into_iter().map(|has_window| if has_window { windowed } else { full }).collect())
}

/// Sparse layers also keep an indexer's key for each token.
pub fn minimax_m3(config: &Config) -> Result<Vec<Layer>> {
    let count = config.layers()?;
    let mut index_size = config.count("index_head_dim", 128)?;
    let mut sparse = config.per_layer("layer_types", count, |kind| match kind.as_str()? {
        "full_attention" => Some(false),
        "indexed_attention" | "minimax_m3_sparse" => Some(true),
        _ => None,
    })?;
    if let Some(settings) = config.nested("sparse_attention_config")? {
        index_size = settings.count("sparse_index_dim", index_size)?;
        sparse = sparse.or(settings.per_layer("sparse_attention_freq", count, zero_or_one)?);
        let keys_only = settings.per_layer("sparse_disable_index_value", count, zero_or_one)?;
        let mut pairs = sparse.iter().flatten().zip(keys_only.iter().flatten());
        ensure!(
            pairs.all(|(is_sparse, is_keys_only)| !is_sparse || *is_keys_only),
            "sparse_disable_index_value gives an indexer values, whose cache is not known here"
        );
    }
    let mut layers = vec![grouped_layer(config)?; count];
    let indexed = sparse.iter().flatten().filter(|is_sparse| **is_sparse);
    layers.extend(indexed.map(|_| Layer::row(index_size)));
    Ok(layers)
}

pub fn zero_or_one(value: &Value) -> Option<bool> {
    match value.as_f64()? {
        0.0 => Some(false),
        1.0 => Some(true),
        _ => None,
    }
}

/// Grouped-query attention, which `per_layer_config` may change for some layers.
pub fn grouped_per_layer(config: &Config) -> Result<Vec<Layer>> {
    let mut layers = grouped(config)?;
    let Some(changes) = config.nested("per_layer_config")? else { return Ok(layers) };
    for number in changes.keys() {
        let layer = number.parse().ok().and_then(|index: usize| layers.get_mut(index));
        let layer = layer
            .with_context(|| format!("per_layer_config has {number:.60}, which is no layer"))?;
        let Some(change) = changes.nested(number)? else { continue };
        for key in change.keys() {
            match key {
                "head_dim" => layer.head_size = change.count(key, 0)?,
                "num_key_value_heads" => layer.heads = change.count(key, 0)?,
                "num_attention_heads" | "sliding_window" | "intermediate_size" => {}
                _ => bail!("per_layer_config sets {key:.60}, whose effect is not known here"),
            }
        }
    }
    Ok(layers)
}

/// The last layers read the cache of earlier ones.
fn without_shared_layers(
    config: &Config,
    mut layers: Vec<Layer>,
    default: u32,
) -> Result<Vec<Layer>> {
    let shared = config.number("num_kv_shared_layers", default)? as usize;
    let count = layers.len();
    ensure!(shared < count, "num_kv_shared_layers is {shared}, but there are {count} layers");
    layers.truncate(count - shared);
    Ok(layers)
}

pub fn gemma3n(config: &Config) -> Result<Vec<Layer>> {
    without_shared_layers(config, grouped(config)?, 15)
}

/// Layers with no window have heads of their own. Even where their values come from the keys'
/// projection, both are stored.
pub fn gemma4(config: &Config) -> Result<Vec<Layer>> {
    let mut layers = grouped_per_layer(config)?;
    let mut global = Layer { head_size: config.count("global_head_dim", 512)?, ..layers[0] };
    if config.get("per_layer_config").is_none() {
        let key = "num_global_key_value_heads";
        if config.flag("attention_k_eq_v", false)? && config.get(key).is_some() {
            global.heads = config.count(key, 0)?;
        }
        let count = layers.len();
        let usual = || (1..=count).map(|layer| layer % 6 != 0).collect();
        for (index, has_window) in windows(config)?.unwrap_or_else(usual).into_iter().enumerate() {
            // transformers takes the last layer's window away.
            if !has_window || index == count - 1 {
                layers[index] = global;
            }
        }
    }
    without_shared_layers(config, layers, 0)
}
