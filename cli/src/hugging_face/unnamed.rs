//! The rule for a file with no `model_type`.

use super::config::Config;
use super::layer::Layer;
use super::{attention, hybrid, latent};
use anyhow::Result;

/// Each field has its usual meaning, and none has a default.
pub fn layers(config: &Config) -> Result<Vec<Layer>> {
    let count = config.layers()?;
    config.accept_query_fields();
    let layer = match config.get("kv_lora_rank") {
        Some(_) => latent::latent_layer(config, 0, 0)?,
        None => attention::grouped_layer(config)?,
    };
    hybrid::where_listed(config, layer, vec![true; count])
}
