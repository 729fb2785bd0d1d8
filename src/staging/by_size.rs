//! One stock of buffers for each of a few sizes, so that a small job takes a small buffer.

use crate::sys::mapping::SMALL_PAGE;

/// Each size is this many times the one below. All stocks together are then a third more than the largest.
const STEP: u64 = 4;
const SMALLEST: u64 = 64 << 10;

pub struct SizeClass<T> {
    pub bytes: u64,
    pub stock: T,
}

/// Largest first.
pub struct BySize<T>(Vec<SizeClass<T>>);

impl<T> BySize<T> {
    pub fn new(largest: u64, mut stock: impl FnMut() -> T) -> Self {
        let smaller = |bytes: &u64| {
            Some((bytes / STEP).next_multiple_of(SMALL_PAGE)).filter(|bytes| *bytes >= SMALLEST)
        };
        let sizes = std::iter::successors(Some(largest), smaller);
        Self(sizes.map(|bytes| SizeClass { bytes, stock: stock() }).collect())
    }

    /// The smallest class that holds `bytes`, or else the largest.
    pub fn fitting(&self, bytes: u64) -> &SizeClass<T> {
        self.0.iter().rfind(|class| class.bytes >= bytes).unwrap_or(&self.0[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_the_smallest_size_that_holds_it() {
        let classes = BySize::new(16 << 20, || ());
        let asked = [0, 64 << 10, (64 << 10) + 1, 1 << 20, (4 << 20) + 1, u64::MAX];
        let given = [64 << 10, 64 << 10, 256 << 10, 1 << 20, 16 << 20, 16 << 20];
        assert_eq!(asked.map(|bytes| classes.fitting(bytes).bytes), given);
        assert_eq!(BySize::new(4096, || ()).fitting(1).bytes, 4096);
        assert_eq!(BySize::new(257 * 4096, || ()).fitting(65 * 4096).bytes, 65 * 4096);
    }
}
