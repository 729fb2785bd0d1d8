//! The KV-cache geometries of real models, with 16-bit values.

mod arguments;
mod geometry;
mod hugging_face;
mod shape;

pub use arguments::Arguments;
pub use geometry::{Geometry, Placement};

use crate::api;
use anyhow::{Context, Result};
use kvlift::ffi::kvlift_layout_config;
use shape::{ELEMENT_BYTES, Shape};

/// A model that the command knows by name.
#[derive(Clone, Copy, Debug)]
pub struct Model {
    pub name: &'static str,
    pub shape: Shape,
}

#[rustfmt::skip]
pub const MODELS: [Model; 6] = [
    Model { name: "llama-3.1-8b", shape: Shape { layers: 32, roles: 2, heads: 8, head_size: 128 } },
    Model { name: "llama-3.1-70b", shape: Shape { layers: 80, roles: 2, heads: 8, head_size: 128 } },
    Model { name: "qwen2.5-7b", shape: Shape { layers: 28, roles: 2, heads: 4, head_size: 128 } },
    Model { name: "deepseek-v3", shape: Shape { layers: 61, roles: 1, heads: 1, head_size: 576 } },
    Model { name: "smollm2-135m", shape: Shape { layers: 30, roles: 2, heads: 3, head_size: 64 } },
    Model { name: "gpt-oss-120b", shape: Shape { layers: 36, roles: 2, heads: 8, head_size: 64 } },
];

impl Model {
    /// One rank's share under tensor parallelism.
    pub fn on_rank(self, tp: u32) -> Result<Self> {
        Ok(Self { name: name_on_rank(self.name, tp).leak(), shape: self.shape.on_rank(tp)? })
    }
}

fn name_on_rank(name: &str, tp: u32) -> String {
    if tp == 1 { name.to_owned() } else { format!("{name} at TP{tp}") }
}

impl Shape {
    fn on_rank(self, tp: u32) -> Result<Self> {
        let heads =
            api::heads_of_a_rank(self.heads, tp).with_context(|| format!("--tp is {tp}"))?;
        Ok(Self { heads, ..self })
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
        let sizes = super::MODELS.map(|model| model.shape.bytes_per_token());
        assert_eq!(sizes, [131_072, 327_680, 57_344, 70_272, 23_040, 73_728]);
        let on_rank = |model: usize, tp| {
            super::MODELS[model].on_rank(tp).map(|model| model.shape.bytes_per_token()).ok()
        };
        assert_eq!(
            [on_rank(1, 8), on_rank(1, 16), on_rank(3, 8), on_rank(1, 3)],
            [Some(40_960), Some(40_960), Some(70_272), None]
        );
    }
}
