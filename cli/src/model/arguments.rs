//! The flags that choose a geometry.

use super::geometry::Geometry;
use super::known::{MODELS, name_on_rank, shape_on_rank};
use anyhow::{Context, Result, ensure};
use clap::builder::RangedI64ValueParser;
use clap::value_parser;
use kvlift_cli::hugging_face;
use kvlift_cli::shape::{LARGEST_COUNT, Shape};
use std::path::PathBuf;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    #[arg(long, default_value = MODELS[0].name, conflicts_with_all = ["layers", "kv_heads", "head_size", "roles"],
          help = format!("Whose KV-cache geometry to use: a Hugging Face config.json, its folder, or {}", names()))]
    model: PathBuf,
    /// In place of --model: the layers that have a KV cache
    #[arg(long, value_name = "N", value_parser = count(), requires_all = ["kv_heads", "head_size"])]
    layers: Option<u32>,
    /// With --layers: the KV heads of a layer, on all ranks together; 1 for MLA
    #[arg(long, value_name = "N", value_parser = count(), requires = "layers")]
    kv_heads: Option<u32>,
    /// With --layers: the 16-bit values in one head's key, or in an MLA row
    #[arg(long, value_name = "N", value_parser = count(), requires = "layers")]
    head_size: Option<u32>,
    /// With --layers: 2 for keys and values, or 1 for a single row, as in MLA
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=2), default_value_t = 2, requires = "layers")]
    roles: u32,
    /// Hold one rank's share of the model's KV heads, of this many tensor-parallel ranks
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), default_value_t = 1)]
    tp: u32,
}

/// A model before it is split among ranks.
struct WholeModel {
    name: String,
    shapes: Vec<Shape>,
}

fn count() -> RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=i64::from(LARGEST_COUNT))
}

fn names() -> String {
    MODELS.map(|model| model.name).join(", ")
}

impl Arguments {
    /// One rank's share of the model.
    pub fn geometry(&self) -> Result<Geometry> {
        let WholeModel { name, shapes } = self.whole_model()?;
        let shares =
            shapes.iter().map(|shape| shape_on_rank(*shape, self.tp)).collect::<Result<_>>()?;
        Ok(Geometry::new(name_on_rank(&name, self.tp), shares))
    }

    fn whole_model(&self) -> Result<WholeModel> {
        if let Self {
            layers: Some(layers),
            kv_heads: Some(heads),
            head_size: Some(head_size),
            roles,
            ..
        } = *self
        {
            return Ok(WholeModel {
                name: "custom".into(),
                shapes: vec![Shape { layers, roles, heads, head_size }],
            });
        }
        let given = &self.model;
        if let Some(model) =
            MODELS.iter().find(|model| given.as_os_str().eq_ignore_ascii_case(model.name))
        {
            return Ok(WholeModel { name: model.name.into(), shapes: vec![model.shape] });
        }
        let name = given.display().to_string();
        ensure!(
            given.exists(),
            "--model is {name}, which is no config.json or folder, nor one of {}",
            names()
        );
        let shapes = hugging_face::read(given).context("--model")?;
        Ok(WholeModel { name, shapes })
    }
}
