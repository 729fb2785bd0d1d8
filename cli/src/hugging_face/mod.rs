//! A model's geometry, from the `config.json` that comes with its weights.
//!
//! One field can mean different things in two families, and each family has its own defaults. So a
//! file is read by the rule for its `model_type`, or else refused.

mod attention;
mod config;
mod families;
mod hybrid;
mod latent;
#[cfg(test)]
mod tests;
mod wrappers;

use crate::input;
use crate::shape::{LARGEST_COUNT, Shape};
use anyhow::{Context, Result, anyhow, ensure};
use config::{Config, Object};
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const LARGEST_FILE: u64 = 16 << 20;
const WAY_OUT: &str = "give the geometry with --layers, --kv-heads and --head-size instead";

/// `path` is the file, or its folder.
pub fn read(path: &Path) -> Result<Vec<Shape>> {
    let path = if path.is_dir() { path.join("config.json") } else { path.into() };
    let read = || parse(File::open(&path)?);
    read().with_context(|| path.display().to_string())
}

/// The shapes of the layers that have a KV cache, in the order in which each first occurs.
pub fn parse(file: impl Read) -> Result<Vec<Shape>> {
    let mut text = Vec::new();
    let size = input::decode(file).take(LARGEST_FILE + 1).read_to_end(&mut text)?;
    ensure!(size as u64 <= LARGEST_FILE, "it is larger than the limit of {LARGEST_FILE} bytes");
    let top: Object =
        input::parse_json(&text).map_err(|error| anyhow!(error.description(&text)))?;
    shapes(&top).map_err(|error| anyhow!("{error:#}; {WAY_OUT}"))
}

fn shapes(top: &Object) -> Result<Vec<Shape>> {
    let (settings, family) = wrappers::language_model(top)?;
    let config = Config::new(settings, family.defaults);
    let layers = (family.rule)(&config)?;
    config.check_unread(family.is_named())?;
    ensure!(!layers.is_empty(), "it has no layer with attention");
    ensure!(
        layers.len() <= LARGEST_COUNT as usize,
        "its layers and indexers have {} caches, but the limit is {LARGEST_COUNT}",
        layers.len()
    );
    let mut shapes: Vec<Shape> = Vec::new();
    let mut places = HashMap::new();
    for layer in layers {
        let Layer { roles, heads, head_size } = layer;
        let place = *places.entry(layer).or_insert_with(|| {
            shapes.push(Shape { layers: 0, roles, heads, head_size });
            shapes.len() - 1
        });
        shapes[place].layers += 1;
    }
    Ok(shapes)
}

/// The cache of one layer. An indexer's keys count as a layer of their own, as they do in vLLM.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Layer {
    roles: u32,
    heads: u32,
    head_size: u32,
}

impl Layer {
    fn keys_and_values(heads: u32, head_size: u32) -> Self {
        Self { roles: 2, heads, head_size }
    }

    /// A single row a token, which every rank holds whole.
    fn row(size: u32) -> Self {
        Self { roles: 1, heads: 1, head_size: size }
    }
}
