//! A plain model of a transfer, against which every byte of its destination is checked.

use super::Route;
use super::job::POOL_PER_JOB;
use super::store::{Site, Store};
use crate::WrongBytes;
use crate::baseline::Copies;
use anyhow::{Result, bail};

pub const POISON: u8 = 0xa5;

/// Host images of a pool, shared by every route.
pub struct Images {
    source: Vec<u8>,
    expected: Vec<u8>,
    found: Vec<u8>,
}

impl Images {
    /// The three images, and two pools.
    pub const HOST_POOLS: u64 = 5;
    /// A peer has three images of its own.
    pub const HOST_POOLS_WITH_PEER: u64 = 8;

    pub fn new(job_bytes: u64) -> Self {
        let mut source = vec![0; (POOL_PER_JOB * job_bytes) as usize];
        fastrand::Rng::with_seed(3).fill(&mut source);
        Self { expected: source.clone(), found: source.clone(), source }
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
        &mut self,
        what: (&str, Route),
        [src, dst]: [&Store; 2],
        copies: &Copies,
        run: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        self.poison(dst)?;
        let result = run()?;
        self.verify(what, src.base, dst, copies).map(|()| result)
    }

    pub fn poison(&mut self, dst: &Store) -> Result<()> {
        self.found.fill(POISON);
        dst.write(0, &self.found)
    }

    /// Checks that `copies`, and nothing else, reached a poisoned destination. Every process has
    /// the same source image, so the source at `src_base` may be another's.
    pub fn verify(
        &mut self,
        what: (&str, Route),
        src_base: u64,
        dst: &Store,
        copies: &Copies,
    ) -> Result<()> {
        let Self { source, expected, found } = self;
        expected.fill(POISON);
        for (from, to, size) in copies.iter() {
            expected[(to - dst.base) as usize..][..size]
                .copy_from_slice(&source[(from - src_base) as usize..][..size]);
        }
        dst.read(0, found)?;
        compare(what, 0, found, expected)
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
    use crate::scratch::Folder;

    #[test]
    fn a_missing_byte_and_a_stray_one_are_both_found_in_a_file() -> Result<()> {
        let (context, folder) = (Context::new(0)?, Folder::open(&std::env::temp_dir())?);
        let site = Site { context: &context, driver: None, folder: Some(&folder) };
        let (mut images, route) = (Images::new(64), Route::FileToFile);
        let (src, dst) = (images.store(site, route, 0)?, images.store(site, route, 1)?);
        let mut copy = |size: usize| {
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
