//! A list of copies between addresses, for a baseline to carry out.

/// Three parallel lists, which is the form that `cuMemcpyBatchAsync` takes.
#[derive(Default)]
pub struct Copies {
    pub sources: Vec<u64>,
    pub destinations: Vec<u64>,
    pub sizes: Vec<usize>,
}

impl Copies {
    pub fn push(&mut self, source: u64, destination: u64, size: u64) {
        self.sources.push(source);
        self.destinations.push(destination);
        self.sizes.push(size as usize);
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, u64, usize)> {
        (0..self.sizes.len()).map(|i| (self.sources[i], self.destinations[i], self.sizes[i]))
    }
}
