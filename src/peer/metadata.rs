//! What a context exports. Users keep these, so every version must stay readable.
//!
//! The envelope is `MAGIC`, the version (4 bytes) and the body's size (8), both little-endian, then
//! the body in postcard's format, then the BLAKE3 hash of all that.

use super::address::Address;
use crate::error::{Error, Result, bail};
use crate::layout::Layout;
use crate::memory::{Memory, Pool, PoolRegistry, Reach, RemotePool, Session, Storage};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub const MAX_METADATA_BYTES: usize = 16 << 20;
const MAX_POOLS: usize = 1024;
const MAGIC: &[u8; 8] = b"kvliftPM";
/// It is also the version of the messages that peers exchange.
const VERSION: u32 = 1;
const HEADER_BYTES: usize = 20;
const HASH_BYTES: usize = 32;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metadata {
    pub agent: String,
    pub worker_id: u64,
    pub address: Address,
    pub pools: Vec<ExportedPool>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExportedPool {
    serial: u64,
    block_set_id: u64,
    storage: Storage,
    reach: Reach,
    /// As JSON.
    layout: String,
    bases: Vec<u64>,
}

fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::BadFormat(format!("metadata is damaged: {reason}"))
}

impl Metadata {
    pub fn check_pool_count(count: usize) -> Result<()> {
        if count > MAX_POOLS {
            bail!(OutOfRange, "the count of pools is {count}, but the limit is {MAX_POOLS}");
        }
        Ok(())
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Self::seal(&postcard::to_stdvec(self).map_err(|error| Error::Internal(error.to_string()))?)
    }

    fn seal(body: &[u8]) -> Result<Vec<u8>> {
        let mut bytes =
            [&MAGIC[..], &VERSION.to_le_bytes(), &(body.len() as u64).to_le_bytes(), body].concat();
        bytes.extend(*blake3::hash(&bytes).as_bytes());
        Self::check_size(bytes.len()).map(|()| bytes)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let size = bytes.len();
        Self::check_size(size)?;
        let Some((header, _)) = bytes
            .split_first_chunk::<HEADER_BYTES>()
            .filter(|(header, _)| header.starts_with(MAGIC))
        else {
            bail!(
                BadFormat,
                "metadata of {size} bytes does not start as kvlift_context_export's does"
            );
        };
        let number =
            |field: &[u8]| field.iter().rfold(0, |high, byte| high << 8 | u64::from(*byte));
        let (version, body_size) = (number(&header[8..12]), number(&header[12..]));
        if version != u64::from(VERSION) {
            bail!(
                BadFormat,
                "metadata has version {version}, but this kvlift reads version {VERSION}"
            );
        }
        let whole = body_size.saturating_add((HEADER_BYTES + HASH_BYTES) as u64);
        if whole != size as u64 {
            return Err(damaged(format!("size is {size}, but its header says {whole}")));
        }
        let (hashed, hash) = bytes.split_at(size - HASH_BYTES);
        if blake3::hash(hashed) != *hash {
            return Err(damaged("its checksum does not match"));
        }
        let metadata: Self = postcard::from_bytes(&hashed[HEADER_BYTES..]).map_err(damaged)?;
        Self::check_pool_count(metadata.pools.len()).map(|()| metadata)
    }

    pub fn check_size(size: usize) -> Result<()> {
        if size > MAX_METADATA_BYTES {
            bail!(OutOfRange, "metadata has {size} bytes, but the limit is {MAX_METADATA_BYTES}");
        }
        Ok(())
    }
}

impl ExportedPool {
    pub fn of(pool: &Pool, reach: Reach) -> Result<Self> {
        let (serial, block_set_id, storage) = (pool.serial(), pool.block_set_id(), pool.storage());
        Ok(Self {
            serial,
            block_set_id,
            storage,
            reach,
            layout: pool.layout().to_json()?,
            bases: pool.bases().to_vec(),
        })
    }

    pub fn open(&self, registry: &PoolRegistry, session: &Arc<Session>) -> Result<Pool> {
        let layout = Arc::new(Layout::from_json(&self.layout)?);
        Pool::check_memory_count(&layout, self.bases.len()).map_err(damaged)?;
        if self.bases.iter().any(|base| *base > i64::MAX as u64) {
            return Err(damaged("an address is out of range"));
        }
        let memory = |(base, size): (&u64, &u64)| Arc::new(Memory::remote(*base, *size));
        let memories = self.bases.iter().zip(layout.allocations()).map(memory).collect();
        let Self { serial, storage: owner_storage, reach, .. } = *self;
        let remote = RemotePool { session: session.clone(), serial, owner_storage, reach };
        let pool = Pool::in_peer(registry, layout, memories, remote).map_err(damaged)?;
        pool.set_block_set_id(self.block_set_id);
        Ok(pool)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::DevicePaths;

    const STORED: &[u8] = include_bytes!("../../c_tests/released/metadata_v1.bin");

    #[test]
    fn a_later_release_may_append_fields() {
        let body = [&STORED[HEADER_BYTES..STORED.len() - HASH_BYTES], b"more"].concat();
        assert_eq!(
            Metadata::from_bytes(&Metadata::seal(&body).unwrap()),
            Ok(Metadata::from_bytes(STORED).unwrap())
        );
    }

    #[test]
    fn version_1_opens_whole() {
        let Metadata { agent, worker_id, address, pools } = Metadata::from_bytes(STORED).unwrap();
        assert_eq!(
            (&*agent, worker_id, &*address.connection),
            ("kvlift-0123", 1 << 40, &b"opaque\0\xff"[..])
        );
        assert_eq!(address.listeners, ["10.0.0.1:20000"]);

        let (registry, session) =
            (PoolRegistry::default(), Session::new(agent, worker_id, DevicePaths::All));
        let opened = pools.iter().map(|pool| {
            let pool = pool.open(&registry, &session).unwrap();
            let RemotePool { serial, owner_storage, reach, .. } = *pool.remote().unwrap();
            let shape = (pool.layout().blocks, pool.layout().roles);
            (serial, pool.block_set_id(), owner_storage, reach, shape, pool.bases().to_vec())
        });
        let expected = [
            (1, 7, Storage::System, Reach::InPlace, (3, 2), vec![1 << 46]),
            (2, 0, Storage::Pinned, Reach::InPlace, (3, 2), vec![1 << 20, 1 << 21]),
            (300, u64::MAX, Storage::Device, Reach::Staged, (3, 4), vec![1 << 31, 1 << 30]),
        ];
        assert_eq!(opened.collect::<Vec<_>>(), expected);
    }
}
