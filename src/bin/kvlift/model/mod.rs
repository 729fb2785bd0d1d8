//! The KV-cache geometries of real models, with 16-bit values.

mod hugging_face;

use crate::api;
use anyhow::{Context, Result, ensure};
use kvlift::ffi::kvlift_layout_config;
use serde::Serialize;
use std::path::Path;

const ELEMENT_BYTES: u32 = 2;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Model {
    pub name: &'static str,
    pub layers: u32,
    pub roles: u32,
    pub heads: u32,
    pub head_size: u32,
}

pub const MODELS: [Model; 6] = [
    Model { name: "llama-3.1-8b", layers: 32, roles: 2, heads: 8, head_size: 128 },
    Model { name: "llama-3.1-70b", layers: 80, roles: 2, heads: 8, head_size: 128 },
    Model { name: "qwen2.5-7b", layers: 28, roles: 2, heads: 4, head_size: 128 },
    Model { name: "deepseek-v3", layers: 61, roles: 1, heads: 1, head_size: 576 },
    Model { name: "smollm2-135m", layers: 30, roles: 2, heads: 3, head_size: 64 },
    Model { name: "gpt-oss-120b", layers: 36, roles: 2, heads: 8, head_size: 64 },
];

impl Model {
    /// By its name, or else the path of its `config.json`.
    pub fn find(given: &Path) -> Result<Self> {
        if let Some(model) =
            MODELS.into_iter().find(|model| given.as_os_str().eq_ignore_ascii_case(model.name))
        {
            return Ok(model);
        }
        let name = given.display().to_string();
        ensure!(
            given.exists(),
            "--model is {name}, which is no config.json or folder, nor one of {}",
            Self::names()
        );
        hugging_face::read(given, name.leak()).context("--model")
    }

    /// One rank's share under tensor parallelism.
    pub fn on_rank(self, tp: u32) -> Result<Self> {
        let heads =
            api::heads_of_a_rank(self.heads, tp).with_context(|| format!("--tp is {tp}"))?;
        let name = if tp == 1 { self.name } else { format!("{} at TP{tp}", self.name).leak() };
        Ok(Self { name, heads, ..self })
    }

    pub fn names() -> String {
        MODELS.map(|model| model.name).join(", ")
    }

    pub fn head_bytes(&self) -> u64 {
        u64::from(self.head_size * ELEMENT_BYTES)
    }

    pub fn bytes_per_token(&self) -> u64 {
        u64::from(self.layers * self.roles * self.heads) * self.head_bytes()
    }

    pub fn config(&self, kind: i32, num_blocks: u32, page_size: u32) -> kvlift_layout_config {
        kvlift_layout_config {
            kind,
            num_blocks,
            num_layers: self.layers,
            outer_dim: self.roles,
            page_size,
            inner_dim: self.heads * self.head_size,
            dtype_width_bytes: ELEMENT_BYTES,
            num_heads: self.heads,
            ..Default::default()
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn tokens_have_their_published_sizes() {
        let sizes = super::MODELS.map(|model| model.bytes_per_token());
        assert_eq!(sizes, [131_072, 327_680, 57_344, 70_272, 23_040, 73_728]);
        let on_rank = |model: usize, tp| {
            super::MODELS[model].on_rank(tp).map(|model| model.bytes_per_token()).ok()
        };
        assert_eq!(
            [on_rank(1, 8), on_rank(1, 16), on_rank(3, 8), on_rank(1, 3)],
            [Some(40_960), Some(40_960), Some(70_272), None]
        );
    }
}
