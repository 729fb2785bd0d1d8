//! A plain model of a transfer, against which every byte of its destination is checked.

use super::buffer::{Buffer, Environment};
use super::job::POOL_PER_JOB;
use super::route::Route;
use crate::baseline::Copies;
use crate::ends::{End, Ends};
use crate::error::WrongBytes;
use anyhow::{Result, bail};
use kvlift::ffi::kvlift_digest;
use std::cell::RefCell;
use std::thread;

/// What a destination is filled with before a checked run.
pub const POISON: u8 = 0xa5;
/// Threads that each check a part: with one, checking would take most of a run's time.
const CHECKERS: usize = 7;

/// Copies of a pool in host memory, shared by every route.
pub struct Reference {
    /// What every source holds.
    source: Vec<u8>,
    /// What the last checked destination should have held.
    expected: RefCell<Vec<u8>>,
    /// What it held.
    found: RefCell<Vec<u8>>,
}

impl Reference {
    pub const POOL_COPIES: u64 = 3;

    pub fn new(job_bytes: u64) -> Self {
        let mut source = vec![0; (POOL_PER_JOB * job_bytes) as usize];
        fastrand::Rng::with_seed(3).fill(&mut source);
        Self { expected: source.clone().into(), found: source.clone().into(), source }
    }

    /// Room for the pool of any job at one end of a route. A source gets its random bytes.
    pub fn buffer(&self, environment: Environment, route: Route, end: End) -> Result<Buffer> {
        let buffer = Buffer::new(environment, route.storages()[end], self.source.len() as u64)?;
        if end == End::Src {
            buffer.write(0, &self.source)?;
        }
        Ok(buffer)
    }

    /// Poisons the destination and calls `run`, which must have the effect of `copies` and no other.
    pub fn check<T>(
        &self,
        way: &str,
        route: Route,
        buffers: Ends<&Buffer>,
        copies: &Copies,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        buffers.dst.fill(POISON)?;
        let result = run()?;
        self.verify(way, route, buffers.src.base, buffers.dst, copies)?;
        Ok(result)
    }

    /// The digests, by the BLAKE3 crate, of `blocks` blocks whose sources `copies` lists in logical order.
    pub fn digests(&self, src_base: u64, copies: &Copies, blocks: u64) -> Vec<kvlift_digest> {
        let copies_per_block = copies.sizes.len() / blocks as usize;
        let mut remaining = copies.iter();
        let mut digests = Vec::new();
        for _ in 0..blocks {
            let mut hasher = blake3::Hasher::new();
            for copy in remaining.by_ref().take(copies_per_block) {
                hasher.update(&self.source[(copy.from - src_base) as usize..][..copy.size]);
            }
            digests.push(kvlift_digest { bytes: hasher.finalize().into() });
        }
        digests
    }

    /// Checks that `copies`, and nothing else, reached a poisoned destination. Sources hold the same
    /// bytes in every process, so the one at `src_base` may be another's.
    pub fn verify(
        &self,
        way: &str,
        route: Route,
        src_base: u64,
        dst: &Buffer,
        copies: &Copies,
    ) -> Result<()> {
        let source = &self.source;
        let mut expected = self.expected.borrow_mut();
        let mut found = self.found.borrow_mut();
        dst.read(0, &mut found)?;
        let bases = Ends { src: src_base, dst: dst.base };
        let part_bytes = found.len().div_ceil(CHECKERS);
        thread::scope(|scope| {
            let mut checkers = Vec::new();
            for (index, expected) in expected.chunks_mut(part_bytes).enumerate() {
                let start = index * part_bytes;
                let found = &found[start..][..expected.len()];
                checkers.push(scope.spawn(move || {
                    predict(expected, start, source, bases, copies);
                    compare(way, route, start as u64, found, expected)
                }));
            }
            for checker in checkers {
                checker.join().expect("a checker does not panic")?;
            }
            Ok(())
        })
    }
}

/// Works out what `copies` leaves in the part of a poisoned destination that begins at `start`.
fn predict(part: &mut [u8], start: usize, source: &[u8], bases: Ends<u64>, copies: &Copies) {
    part.fill(POISON);
    for copy in copies.iter() {
        let from = (copy.from - bases.src) as usize;
        let to = (copy.to - bases.dst) as usize;
        let first = to.max(start);
        let end = (to + copy.size).min(start + part.len());
        if first < end {
            part[first - start..end - start]
                .copy_from_slice(&source[from + first - to..from + end - to]);
        }
    }
}

/// `found` was read at `start` in the destination.
pub fn compare(way: &str, route: Route, start: u64, found: &[u8], expected: &[u8]) -> Result<()> {
    if found != expected {
        let right = found.iter().zip(expected).take_while(|(found, expected)| found == expected);
        let offset = start + right.count() as u64;
        bail!(WrongBytes(format!("{way} left a wrong byte at offset {offset} on route {route}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Context;
    use crate::scratch::Folder;

    #[test]
    fn a_missing_byte_and_a_stray_one_are_both_found_in_a_file() -> Result<()> {
        let context = Context::new(0)?;
        let folder = Folder::open(&std::env::temp_dir())?;
        let environment = Environment { context: &context, driver: None, folder: Some(&folder) };
        let reference = Reference::new(64);
        let route = Route::FileToFile;
        let files = Ends::try_from_fn(|end| reference.buffer(environment, route, end))?;
        let copy = |size: usize| {
            let checked =
                reference.check("it", route, files.as_ref(), &Copies::one(0, 32, 16), || {
                    let mut bytes = vec![0; size];
                    files.src.read(0, &mut bytes)?;
                    files.dst.write(32, &bytes)
                });
            checked.map_err(|error| error.to_string())
        };
        assert_eq!(copy(16), Ok(()));
        assert!(copy(15).is_err_and(|error| error.contains("offset 47 on route file-to-file")));
        assert!(copy(17).is_err_and(|error| error.contains("offset 48")));
        Ok(())
    }
}
