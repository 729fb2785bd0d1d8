//! The models that the command knows by name, and one rank's share of a model.

use crate::api;
use anyhow::{Context, Result};
use kvlift_cli::shape::Shape;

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
        Ok(Self { name: name_on_rank(self.name, tp).leak(), shape: shape_on_rank(self.shape, tp)? })
    }
}

pub fn name_on_rank(name: &str, tp: u32) -> String {
    if tp == 1 { name.to_owned() } else { format!("{name} at TP{tp}") }
}

pub fn shape_on_rank(shape: Shape, tp: u32) -> Result<Shape> {
    let heads = api::heads_of_a_rank(shape.heads, tp).with_context(|| format!("--tp is {tp}"))?;
    Ok(Shape { heads, ..shape })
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
