//! A plain model of a transfer, against which every byte of its destination is checked.

use super::Route;
use super::job::POOL_PER_JOB;
use super::store::{Site, Store};
use crate::WrongBytes;
use crate::baseline::Copies;
use anyhow::{Result, bail};
use kvlift::ffi::kvlift_digest;
use std::cell::RefCell;
use std::thread;

pub const POISON: u8 = 0xa5;
/// Threads that each check a part: with one, checking would take most of a run's time.
const CHECKERS: usize = 7;

/// Host images of a pool, shared by every route.
pub struct Images {
    source: Vec<u8>,
    /// What a destination should hold, and what it does.
    scratch: RefCell<[Vec<u8>; 2]>,
}

impl Images {
    /// The three images, and two pools.
    pub const HOST_POOLS: u64 = 5;
    /// A peer has three images of its own.
    pub const HOST_POOLS_WITH_PEER: u64 = 8;

    pub fn new(job_bytes: u64) -> Self {
        let mut source = vec![0; (POOL_PER_JOB * job_bytes) as usize];
        fastrand::Rng::with_seed(3).fill(&mut source);
        Self { scratch: RefCell::new([source.clone(), source.clone()]), source }
    }

    /// Room for the pool of any job at one end of a route. A source gets its random bytes.
    pub fn store<'a>(&self, site: Site<'a>, route: Route, end: usize) -> Result<Store<'a>> {
        let store = Store::new(site, route.storages()[end], self.source.len() as u64)?;
        if end == 0 {
            store.write(0, &self.source)?;
        }
        Ok(store)
    }

    /// Poisons the destination and calls `run`, which must have the effect of `copies` and no other.
    pub fn check<T>(
        &self,
        what: (&str, Route),
        [src, dst]: [&Store; 2],
        copies: &Copies,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        dst.fill(POISON)?;
        let result = run()?;
        self.verify(what, src.base, dst, copies).map(|()| result)
    }

    /// Of each of the `blocks` whose sources `copies` lists in logical order, by the BLAKE3 crate.
    pub fn digests(&self, src_base: u64, copies: &Copies, blocks: u64) -> Vec<kvlift_digest> {
        let mut copies_left = copies.iter();
        let digest = |_| {
            let mut hasher = blake3::Hasher::new();
            for (from, _, size) in copies_left.by_ref().take(copies.sizes.len() / blocks as usize) {
                hasher.update(&self.source[(from - src_base) as usize..][..size]);
            }
            kvlift_digest { bytes: hasher.finalize().into() }
        };
        (0..blocks).map(digest).collect()
    }

    /// Checks that `copies`, and nothing else, reached a poisoned destination. Every process has
    /// the same source image, so the source at `src_base` may be another's.
    pub fn verify(
        &self,
        what: (&str, Route),
        src_base: u64,
        dst: &Store,
        copies: &Copies,
    ) -> Result<()> {
        let (source, [expected, found]) = (&self.source, &mut *self.scratch.borrow_mut());
        let dst_base = dst.read(0, found).map(|()| dst.base)?;
        let check = |start: usize, expected: &mut [u8], found: &[u8]| {
            expected.fill(POISON);
            for (from, to, size) in copies.iter() {
                let (from, to) = ((from - src_base) as usize, (to - dst_base) as usize);
                let (first, end) = (to.max(start), (to + size).min(start + found.len()));
                if first < end {
                    expected[first - start..end - start]
                        .copy_from_slice(&source[from + first - to..from + end - to]);
                }
            }
            compare(what, start as u64, found, expected)
        };
        let share = found.len().div_ceil(CHECKERS);
        thread::scope(|scope| {
            let parts = expected.chunks_mut(share).zip(found.chunks(share)).enumerate();
            let checkers: Vec<_> = parts
                .map(|(index, (expected, found))| {
                    scope.spawn(move || check(index * share, expected, found))
                })
                .collect();
            checkers
                .into_iter()
                .try_for_each(|checker| checker.join().expect("a checker does not panic"))
        })
    }
}

/// `found` was read at `start` in the destination.
pub fn compare(
    (way, route): (&str, Route),
    start: u64,
    found: &[u8],
    expected: &[u8],
) -> Result<()> {
    if found != expected {
        let right = found.iter().zip(expected).take_while(|(found, expected)| found == expected);
        let offset = start + right.count() as u64;
        bail!(WrongBytes(format!("{way} left a wrong byte at offset {offset} on route {route}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::store::one_copy;
    use super::*;
    use crate::api::Context;
    use crate::baseline::Folder;

    #[test]
    fn a_missing_byte_and_a_stray_one_are_both_found_in_a_file() -> Result<()> {
        let (context, folder) = (Context::new(0)?, Folder::open(&std::env::temp_dir())?);
        let site = Site { context: &context, driver: None, folder: Some(&folder) };
        let (images, route) = (Images::new(64), Route::FileToFile);
        let (src, dst) = (images.store(site, route, 0)?, images.store(site, route, 1)?);
        let copy = |size: usize| {
            let mut bytes = vec![0; size];
            let run = || src.read(0, &mut bytes).and_then(|()| dst.write(32, &bytes));
            let checked = images.check(("it", route), [&src, &dst], &one_copy(0, 32, 16), run);
            checked.map_err(|error| error.to_string())
        };
        assert_eq!(copy(16), Ok(()));
        assert!(copy(15).is_err_and(|error| error.contains("offset 47 on route file-to-file")));
        assert!(copy(17).is_err_and(|error| error.contains("offset 48")));
        Ok(())
    }
}
