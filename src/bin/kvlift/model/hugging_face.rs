//! A model's geometry, from the `config.json` that comes with its weights.

use super::Model;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use std::fs::File;
use std::io::Read;
use std::path::Path;

const LARGEST_FILE: u64 = 16 << 20;
/// Far above any model's, and low enough that a token's size cannot overflow.
const LARGEST_COUNT: u64 = 16_384;
const LARGEST_WIDTH: u64 = 1 << 24;
/// Multimodal models keep their language model's settings under one of these.
const NESTS: [&str; 3] = ["text_config", "llm_config", "language_config"];
/// With these, only some layers have a cache of their own, by a rule that differs for each family.
const UNSUPPORTED: [&str; 5] = [
    "attn_layer_period",
    "hybrid_override_pattern",
    "attn_layer_indices",
    "num_kv_shared_layers",
    "is_encoder_decoder",
];

struct Config<'a>(&'a Map<String, Value>);

/// `path` is the file, or its folder.
pub fn read(path: &Path, name: &'static str) -> Result<Model> {
    let path = if path.is_dir() { path.join("config.json") } else { path.into() };
    let read = || {
        let mut text = String::new();
        let size = File::open(&path)?.take(LARGEST_FILE + 1).read_to_string(&mut text)?;
        ensure!(size as u64 <= LARGEST_FILE, "it is larger than the limit of {LARGEST_FILE} bytes");
        parse(&text, name)
    };
    read().with_context(|| path.display().to_string())
}

pub fn parse(text: &str, name: &'static str) -> Result<Model> {
    // Python writes these, and JSON lacks them. Each becomes a number that no setting of ours takes.
    let text =
        text.trim_start_matches('\u{feff}').replace("Infinity", "1.00e308").replace("NaN", "0.5");
    let top: Map<String, Value> = serde_json::from_str(&text)?;
    let config = Config(NESTS.iter().find_map(|nest| top.get(*nest)?.as_object()).unwrap_or(&top));
    if let Some(key) = UNSUPPORTED.iter().find(|key| config.is_set(key) || Config(&top).is_set(key))
    {
        bail!("it has {key}, and so a kind of cache that is not supported");
    }
    let layers = config.layers()?;
    if let Some(latent) = config.optional(&["kv_lora_rank"], LARGEST_COUNT)? {
        let head_size = latent + config.required(&["qk_rope_head_dim"], LARGEST_COUNT)?;
        return Ok(Model { name, layers, roles: 1, heads: 1, head_size });
    }
    let query_heads =
        config.required(&["num_attention_heads", "n_head", "n_heads"], LARGEST_COUNT)?;
    let heads = match config.is_set("multi_query") && !config.is_set("new_decoder_architecture") {
        true => Some(1),
        false => config.optional(
            &["num_key_value_heads", "num_kv_heads", "multi_query_group_num"],
            LARGEST_COUNT,
        )?,
    };
    Ok(Model {
        name,
        layers,
        roles: 2,
        heads: heads.unwrap_or(query_heads),
        head_size: config.head_size(query_heads)?,
    })
}

impl Config<'_> {
    fn is_set(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| !value.is_null() && *value != false && *value != 0)
    }

    /// Families have different names for one setting.
    fn optional(&self, keys: &[&str], limit: u64) -> Result<Option<u32>> {
        let found = keys
            .iter()
            .find_map(|key| Some((key, self.0.get(*key).filter(|value| !value.is_null())?)));
        let Some((key, value)) = found else { return Ok(None) };
        let number = value
            .as_f64()
            .filter(|number| number.fract() == 0.0 && (1.0..=limit as f64).contains(number));
        Ok(Some(number.with_context(|| {
            format!("{key} is {value}, but must be a whole number from 1 to {limit}")
        })? as u32))
    }

    fn required(&self, keys: &[&str], limit: u64) -> Result<u32> {
        self.optional(keys, limit)?.with_context(|| format!("it has no {}", keys[0]))
    }

    /// Those with keys and values. A recurrent layer has none.
    fn layers(&self) -> Result<u32> {
        let all = self
            .required(&["num_hidden_layers", "n_layer", "n_layers", "num_layers"], LARGEST_COUNT)?;
        let Some(kinds) = self.0.get("layer_types").and_then(Value::as_array) else {
            return Ok(all / self.optional(&["full_attention_interval"], all.into())?.unwrap_or(1));
        };
        let attends = |kind: &&str| kind.ends_with("attention") && *kind != "linear_attention";
        let count =
            kinds.iter().take(all as usize).filter_map(Value::as_str).filter(attends).count();
        ensure!(count > 0, "layer_types has no layer with attention");
        Ok(count as u32)
    }

    fn head_size(&self, query_heads: u32) -> Result<u32> {
        // Gemma's files leave out what has its default.
        let is_gemma = self
            .0
            .get("model_type")
            .and_then(Value::as_str)
            .is_some_and(|kind| kind.starts_with("gemma"));
        let size = match self
            .optional(&["head_dim", "kv_channels"], LARGEST_COUNT)?
            .or(is_gemma.then_some(256))
        {
            Some(size) => size,
            None => {
                let hidden = self.required(&["hidden_size", "n_embd", "d_model"], LARGEST_WIDTH)?;
                ensure!(
                    hidden % query_heads == 0,
                    "hidden_size is {hidden}, which its {query_heads} heads do not divide"
                );
                ensure!(
                    u64::from(hidden / query_heads) <= LARGEST_COUNT,
                    "hidden_size is {hidden}, but a head's limit is {LARGEST_COUNT}"
                );
                hidden / query_heads
            }
        };
        if let Some(other) =
            self.optional(&["v_head_dim"], LARGEST_COUNT)?.filter(|other| *other != size)
        {
            bail!("v_head_dim is {other}, but must equal the keys' {size}");
        }
        Ok(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BASE: &str = r#""num_hidden_layers": 4, "num_attention_heads": 32, "hidden_size": 4096"#;

    fn geometry(text: &str) -> Result<[u32; 4], String> {
        let model = parse(&text.replace("BASE", BASE), "it").map_err(|error| error.to_string())?;
        Ok([model.layers, model.roles, model.heads, model.head_size])
    }

    #[test]
    fn each_family_has_its_geometry() {
        for (text, expected) in [
            (r#"{BASE, "num_key_value_heads": null, "head_dim": null}"#, [4, 2, 32, 128]),
            (
                "\u{feff}\r\n{BASE,\r\n\r\n\"num_key_value_heads\": 8.0, \"x\": [{}]}\r\n",
                [4, 2, 8, 128],
            ),
            (r#"{BASE, "num_key_value_heads": 8, "head_dim": 64}"#, [4, 2, 8, 64]),
            (
                r#"{BASE, "num_key_value_heads": 32, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128}"#,
                [4, 1, 1, 576],
            ),
            (r#"{"n_layer": 12, "n_head": 12, "n_embd": 768}"#, [12, 2, 12, 64]),
            (r#"{BASE, "time_step_limit": [-Infinity, Infinity, NaN]}"#, [4, 2, 32, 128]),
            (r#"{BASE, "multi_query": true, "num_kv_heads": 32}"#, [4, 2, 1, 128]),
            (
                r#"{BASE, "multi_query": true, "num_kv_heads": 8, "new_decoder_architecture": true}"#,
                [4, 2, 8, 128],
            ),
            (
                r#"{"hidden_size": 7, "text_config": {BASE, "model_type": "gemma3_text"}}"#,
                [4, 2, 32, 256],
            ),
            (
                r#"{BASE, "layer_types": ["linear_attention", "full_attention", "conv", "sliding_attention"]}"#,
                [2, 2, 32, 128],
            ),
            (
                r#"{BASE, "full_attention_interval": 4, "is_encoder_decoder": false}"#,
                [1, 2, 32, 128],
            ),
        ] {
            assert_eq!(geometry(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        for (text, cause) in [
            ("{}", "no num_hidden_layers"),
            ("[1]", "expected a map"),
            (
                r#"{BASE, "num_key_value_heads": 0}"#,
                "num_key_value_heads is 0, but must be a whole number from 1 to 16384",
            ),
            (r#"{BASE, "head_dim": [64, 128]}"#, "head_dim is [64,128]"),
            (r#"{BASE, "kv_lora_rank": 512}"#, "no qk_rope_head_dim"),
            (r#"{"is_encoder_decoder": true, "text_config": {BASE}}"#, "is_encoder_decoder"),
            (r#"{BASE, "head_dim": NaN}"#, "head_dim is"),
            (r#"{BASE, "v_head_dim": 64}"#, "v_head_dim is 64"),
            (r#"{BASE, "attn_layer_period": 8}"#, "attn_layer_period"),
            (r#"{BASE, "layer_types": ["mamba"]}"#, "no layer with attention"),
            (r#"{"n_layer": 1, "n_head": 3, "n_embd": 8}"#, "hidden_size is 8"),
        ] {
            assert!(geometry(text).is_err_and(|error| error.contains(cause)), "{text}");
        }
    }
}
