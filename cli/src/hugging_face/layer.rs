//! What a token leaves in one layer.

/// The cache of one layer. An indexer's keys count as a layer of their own, as they do in vLLM.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Layer {
    pub roles: u32,
    pub heads: u32,
    pub head_size: u32,
}

impl Layer {
    pub fn keys_and_values(heads: u32, head_size: u32) -> Self {
        Self { roles: 2, heads, head_size }
    }

    /// A single row a token, which every rank holds whole.
    pub fn row(size: u32) -> Self {
        Self { roles: 1, heads: 1, head_size: size }
    }
}
