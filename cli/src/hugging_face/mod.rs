//! A model's geometry, from the `config.json` that comes with its weights.
//!
//! One field can mean different things in two families, and each family has its own defaults. So a
//! file is read by the rule for its `model_type`, or else refused.

mod attention;
mod config;
mod families;
mod hybrid;
mod latent;
mod layer;
mod read;
#[cfg(test)]
mod tests;
mod unnamed;
mod wrappers;

pub use read::{parse, read};
