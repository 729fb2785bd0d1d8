//! The fields of a language model's settings, with its family's defaults.

use crate::shape::LARGEST_COUNT;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};
use std::cell::RefCell;
use std::collections::HashSet;

pub type Object = Map<String, Value>;

const LARGEST_WIDTH: u32 = 1 << 24;

// Families have different names for one setting.
const LAYERS: &[&str] = &["num_hidden_layers", "n_layer", "n_layers", "num_layers"];
const QUERY_HEADS: &[&str] = &["num_attention_heads", "n_head", "n_heads", "num_heads"];
const KV_HEADS: &[&str] = &[
    "num_key_value_heads",
    "num_kv_heads",
    "n_kv_heads",
    "n_head_kv",
    "multi_query_group_num",
    "num_attention_groups",
];
const WIDTH: &[&str] = &["hidden_size", "n_embd", "n_embed", "d_model"];
const HEAD_SIZE: &[&str] = &["head_dim", "kv_channels", "attention_head_dim"];

/// Each changes the cache of some family. A model with code of its own may add one to a known
/// `model_type`, whose rule would then give a wrong size.
#[rustfmt::skip]
const CACHE_FIELDS: &[&str] = &[
    "add_cross_attention", "attn_layer_indices", "attn_layer_period", "attn_type_list",
    "block_configs", "compress_rates", "compress_ratios", "cross_attention_layers",
    "full_attention_interval", "full_attn_idxs", "global_head_dim", "hybrid_layer_pattern",
    "hybrid_override_pattern", "index_head_dim", "is_encoder_decoder", "kv_lora_rank",
    "kv_source_layers", "layer_types", "layers_block_type", "linear_attn_config", "multi_query",
    "multi_query_attention", "num_kv_shared_layers", "per_layer_config", "sparse_attention_config",
    "swa_head_dim", "swa_num_key_value_heads", "use_cla", "use_mla",
];
/// With no family to go by, any field may change the cache if its name has one of these.
#[rustfmt::skip]
const CACHE_WORDS: &[&str] = &[
    "attention", "attn", "block", "cache", "compress", "config", "coder", "group", "head", "index",
    "key", "kv", "layer", "mamba", "pattern", "query", "ssm",
];

/// What a family takes for a field that a file leaves out. 0 means that it has no fixed value.
#[derive(Clone, Copy)]
pub struct Defaults {
    pub layers: u32,
    pub query_heads: u32,
    pub kv_heads: u32,
    pub width: u32,
    pub head_size: u32,
}

pub struct Config<'a> {
    fields: &'a Object,
    defaults: Defaults,
    /// The fields that the rule has taken into account.
    read: RefCell<HashSet<&'a str>>,
}

/// `name` is the value's, for the message.
pub fn whole_number(name: &str, value: &Value, least: u32, limit: u32) -> Result<u32> {
    let range = f64::from(least)..=f64::from(limit);
    let number = value.as_f64().filter(|number| number.fract() == 0.0 && range.contains(number));
    number.map(|number| number as u32).with_context(|| {
        format!(
            "{name} is {:.60}, but must be a whole number from {least} to {limit}",
            value.to_string()
        )
    })
}

pub fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false && value.as_f64() != Some(0.0)
}

impl<'a> Config<'a> {
    pub fn new(fields: &'a Object, defaults: Defaults) -> Self {
        Self { fields, defaults, read: RefCell::default() }
    }

    /// Null counts as absent.
    pub fn get(&self, key: &str) -> Option<&'a Value> {
        let (key, value) = self.fields.get_key_value(key)?;
        self.read.borrow_mut().insert(key);
        Some(value).filter(|value| !value.is_null())
    }

    /// Refuses a field that the rule passed over, and that may change the cache.
    pub fn check_unread(&self, has_family: bool) -> Result<()> {
        let read = self.read.borrow();
        for (key, value) in self.fields {
            if read.contains(key.as_str()) || !is_set(value) {
                continue;
            }
            let is_known = CACHE_FIELDS.contains(&key.as_str());
            if has_family {
                ensure!(!is_known, "it has {key}, which its family's known cache does not have");
            } else if is_known || CACHE_WORDS.iter().any(|word| key.contains(word)) {
                bail!("it has {key:.60}, and no model_type to say what that means for its cache");
            }
        }
        Ok(())
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        match self.get(key) {
            None => Ok(default && !self.fields.contains_key(key)),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(other) => bail!("{key} is {:.60}, but must be true or false", other.to_string()),
        }
    }

    /// A number that may be 0.
    pub fn number(&self, key: &str, default: u32) -> Result<u32> {
        match self.get(key) {
            Some(value) => whole_number(key, value, 0, LARGEST_COUNT),
            None => Ok(default),
        }
    }

    /// A number above 0. With no default, which 0 stands for, the file must have it.
    pub fn count(&self, key: &str, default: u32) -> Result<u32> {
        self.required(&[key], default, LARGEST_COUNT)
    }

    pub fn list(&self, key: &str) -> Result<Option<&'a [Value]>> {
        let Some(value) = self.get(key) else { return Ok(None) };
        let list = value.as_array().with_context(|| format!("{key} must be a list"))?;
        Ok(Some(list))
    }

    /// The settings under `key`, which have no defaults.
    pub fn nested(&self, key: &str) -> Result<Option<Self>> {
        self.get(key).map(|value| Self::within(key, value)).transpose()
    }

    pub fn within(name: &str, value: &'a Value) -> Result<Self> {
        let fields = value.as_object().with_context(|| format!("{name} must be an object"))?;
        Ok(Self::new(fields, Defaults::NONE))
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.fields.keys().map(String::as_str)
    }

    /// As in Python, a default stands in for a missing field, but not for a null one.
    fn optional(&self, keys: &[&str], default: u32, limit: u32) -> Result<Option<u32>> {
        let mut found: Option<(&str, u32)> = None;
        for key in keys {
            let Some(value) = self.get(key) else { continue };
            let number = whole_number(key, value, 1, limit)?;
            let (first, other) = *found.get_or_insert((key, number));
            ensure!(number == other, "{first} is {other}, but {key} is {number}");
        }
        if let Some((_, number)) = found {
            return Ok(Some(number));
        }
        let is_missing = !keys.iter().any(|key| self.fields.contains_key(*key));
        Ok(if is_missing && default > 0 { Some(default) } else { None })
    }

    fn required(&self, keys: &[&str], default: u32, limit: u32) -> Result<u32> {
        self.optional(keys, default, limit)?.with_context(|| format!("it has no {}", keys[0]))
    }

    pub fn stated_layers(&self) -> Result<Option<usize>> {
        Ok(self.optional(LAYERS, 0, LARGEST_COUNT)?.map(|layers| layers as usize))
    }

    /// All of them, with a cache or without.
    pub fn layers(&self) -> Result<usize> {
        Ok(self.required(LAYERS, self.defaults.layers, LARGEST_COUNT)? as usize)
    }

    pub fn query_heads(&self) -> Result<u32> {
        self.required(QUERY_HEADS, self.defaults.query_heads, LARGEST_COUNT)
    }

    pub fn stated_kv_heads(&self) -> Result<Option<u32>> {
        self.optional(KV_HEADS, 0, LARGEST_COUNT)
    }

    pub fn kv_heads(&self) -> Result<u32> {
        match self.optional(KV_HEADS, self.defaults.kv_heads, LARGEST_COUNT)? {
            Some(heads) => Ok(heads),
            None => self.query_heads(),
        }
    }

    /// Marks as read the sizes of attention's inputs, which do not always decide its cache.
    pub fn accept_query_fields(&self) {
        for key in [QUERY_HEADS, KV_HEADS, HEAD_SIZE, &["qk_nope_head_dim", "v_head_dim"]].concat()
        {
            self.get(key);
        }
    }

    pub fn head_size(&self) -> Result<u32> {
        match self.optional(HEAD_SIZE, self.defaults.head_size, LARGEST_COUNT)? {
            Some(size) => Ok(size),
            None => self.share_of_width(),
        }
    }

    /// For a family that has no setting for the head size.
    pub fn derived_head_size(&self) -> Result<u32> {
        let size = self.share_of_width()?;
        let stated = self.head_size()?;
        ensure!(size == stated, "head_dim is {stated}, but hidden_size gives each head {size}");
        Ok(size)
    }

    fn share_of_width(&self) -> Result<u32> {
        let heads = self.query_heads()?;
        let width = self.required(WIDTH, self.defaults.width, LARGEST_WIDTH)?;
        ensure!(
            width % heads == 0,
            "hidden_size is {width}, which its {heads} heads do not divide"
        );
        ensure!(
            width / heads <= LARGEST_COUNT,
            "hidden_size is {width}, but a head's limit is {LARGEST_COUNT}"
        );
        Ok(width / heads)
    }

    /// What `meaning` makes of each layer's entry in the list `key`.
    pub fn per_layer<T>(
        &self,
        key: &str,
        layers: usize,
        meaning: impl Fn(&Value) -> Option<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(list) = self.list(key)? else { return Ok(None) };
        // Some lists go on to the layers that only speculative decoding runs.
        let with_drafts = layers + self.number("num_nextn_predict_layers", 0)? as usize;
        ensure!(
            list.len() == layers || list.len() == with_drafts,
            "{key} has {} entries, but there are {layers} layers",
            list.len()
        );
        let entry = |value: &Value| {
            meaning(value).with_context(|| {
                format!("{key} has {:.60}, whose cache is not known here", value.to_string())
            })
        };
        list[..layers].iter().map(entry).collect::<Result<_>>().map(Some)
    }

    /// For each layer, whether the list `key` has its number. Layers are numbered from `first`.
    pub fn listed(&self, key: &str, layers: usize, first: u32) -> Result<Option<Vec<bool>>> {
        let Some(list) = self.list(key)? else { return Ok(None) };
        let mut listed = vec![false; layers];
        let name = format!("an entry of {key}");
        for value in list {
            let number = whole_number(&name, value, first, first + layers as u32 - 1)?;
            listed[(number - first) as usize] = true;
        }
        Ok(Some(listed))
    }
}

impl Defaults {
    pub const NONE: Self = Self { layers: 0, query_heads: 0, kv_heads: 0, width: 0, head_size: 0 };
}
