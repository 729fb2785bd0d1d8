//! The KV-cache geometries of real models, for one rank and 16-bit values.

use kvlift::ffi::kvlift_layout_config;
use serde::Serialize;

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
    Model { name: "llama-3.1-70b-tp8", layers: 80, roles: 2, heads: 1, head_size: 128 },
    Model { name: "qwen2.5-7b", layers: 28, roles: 2, heads: 4, head_size: 128 },
    Model { name: "deepseek-v3", layers: 61, roles: 1, heads: 1, head_size: 576 },
    Model { name: "smollm2-135m", layers: 30, roles: 2, heads: 3, head_size: 64 },
    Model { name: "gpt-oss-120b", layers: 36, roles: 2, heads: 8, head_size: 64 },
];

impl Model {
    pub fn parse(name: &str) -> Result<Self, String> {
        let found = MODELS.into_iter().find(|model| model.name.eq_ignore_ascii_case(name));
        found.ok_or_else(|| format!("the models are {}", Self::names()))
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
        assert_eq!(sizes, [131_072, 40_960, 57_344, 70_272, 23_040, 73_728]);
    }
}
