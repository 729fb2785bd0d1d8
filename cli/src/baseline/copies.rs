//! A list of copies between addresses, for a baseline to carry out.

/// Three parallel lists, which is the form that `cuMemcpyBatchAsync` takes.
#[derive(Clone, Default)]
pub struct Copies {
    pub sources: Vec<u64>,
    pub destinations: Vec<u64>,
    pub sizes: Vec<usize>,
}

/// One entry of `Copies`. In a file, an offset takes the place of the address.
pub struct RangeCopy {
    pub from: u64,
    pub to: u64,
    pub size: usize,
}

impl Copies {
    pub fn one(from: u64, to: u64, size: u64) -> Self {
        let mut copies = Self::default();
        copies.push(from, to, size);
        copies
    }

    pub fn push(&mut self, from: u64, to: u64, size: u64) {
        self.sources.push(from);
        self.destinations.push(to);
        self.sizes.push(size as usize);
    }

    pub fn truncate(&mut self, count: usize) {
        self.sources.truncate(count);
        self.destinations.truncate(count);
        self.sizes.truncate(count);
    }

    pub fn total_bytes(&self) -> u64 {
        self.sizes.iter().sum::<usize>() as u64
    }

    pub fn iter(&self) -> impl Iterator<Item = RangeCopy> {
        (0..self.sizes.len()).map(|index| RangeCopy {
            from: self.sources[index],
            to: self.destinations[index],
            size: self.sizes[index],
        })
    }
}
