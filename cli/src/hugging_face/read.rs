//! Reads a `config.json`, and applies its family's rule.

use super::config::{Config, Object};
use super::layer::Layer;
use super::wrappers::{self, LanguageModel};
use crate::input;
use crate::shape::{LARGEST_COUNT, Shape};
use anyhow::{Context, Result, anyhow, ensure};
use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

const LARGEST_FILE: u64 = 16 << 20;
const ADVICE: &str = "give the geometry with --layers, --kv-heads and --head-size instead";

/// `path` is the file, or its folder.
pub fn read(path: &Path) -> Result<Vec<Shape>> {
    let path = if path.is_dir() { path.join("config.json") } else { path.into() };
    let name = || path.display().to_string();
    let file = File::open(&path).with_context(name)?;
    parse(file).with_context(name)
}

/// The shapes of the layers that have a KV cache, in the order in which each first occurs.
pub fn parse(file: impl Read) -> Result<Vec<Shape>> {
    let mut text = Vec::new();
    let size = input::decode(file).take(LARGEST_FILE + 1).read_to_end(&mut text)?;
    ensure!(size as u64 <= LARGEST_FILE, "it is larger than the limit of {LARGEST_FILE} bytes");
    let top: Object = input::parse_json(&text)
        .map_err(|error| anyhow!("it is not a JSON object: {}", error.description(&text)))?;
    shapes(&top).map_err(|error| anyhow!("{error:#}; {ADVICE}"))
}

fn shapes(top: &Object) -> Result<Vec<Shape>> {
    let LanguageModel { settings, family } = wrappers::language_model(top)?;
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
        let place = *places.entry(layer).or_insert(shapes.len());
        if place == shapes.len() {
            shapes.push(Shape { layers: 0, roles, heads, head_size });
        }
        shapes[place].layers += 1;
    }
    Ok(shapes)
}
