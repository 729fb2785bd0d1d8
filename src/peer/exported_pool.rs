//! Describes a pool for the metadata, and makes a remote pool from such a description.

use super::wire::{ExportedPool, damaged};
use crate::error::Result;
use crate::layout::Layout;
use crate::memory::{Memory, Pool, PoolRegistry, Reach, RemotePool, Session};
use std::sync::Arc;

pub fn describe_pool(pool: &Pool, reach: Reach) -> Result<ExportedPool> {
    Ok(ExportedPool {
        serial: pool.serial(),
        block_set_id: pool.block_set_id(),
        storage: pool.storage().into(),
        reach: reach.into(),
        layout: pool.layout().to_json()?,
        bases: pool.bases().to_vec(),
    })
}

pub fn open_pool(
    exported: &ExportedPool,
    registry: &PoolRegistry,
    session: &Arc<Session>,
) -> Result<Pool> {
    let layout = Arc::new(Layout::from_json(&exported.layout)?);
    Pool::check_memory_count(&layout, exported.bases.len()).map_err(damaged)?;
    if exported.bases.iter().any(|base| *base > i64::MAX as u64) {
        return Err(damaged("an address is out of range"));
    }
    let memory = |(base, size): (&u64, &u64)| Arc::new(Memory::remote(*base, *size));
    let memories = exported.bases.iter().zip(layout.allocations()).map(memory).collect();
    let remote = RemotePool {
        session: session.clone(),
        serial: exported.serial,
        owner_storage: exported.storage.into(),
        reach: exported.reach.into(),
    };
    let pool = Pool::in_peer(registry, layout, memories, remote).map_err(damaged)?;
    pool.set_block_set_id(exported.block_set_id);
    Ok(pool)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::Storage;
    use crate::peer::wire::Metadata;

    const STORED: &[u8] = include_bytes!("../../c_tests/released/metadata_v1.bin");

    #[test]
    fn version_1_opens_whole() {
        let Metadata { agent, worker_id, address, pools, .. } =
            Metadata::from_bytes(STORED).unwrap();
        assert_eq!(
            (&*agent, worker_id, &*address.connection),
            ("kvlift-0123", 1 << 40, &b"opaque\0\xff"[..])
        );
        assert_eq!(address.listeners, ["10.0.0.1:20000"]);

        let registry = PoolRegistry::default();
        let session = Session::new(agent, worker_id, true, 0, Default::default());
        let opened = pools.iter().map(|pool| {
            let pool = open_pool(pool, &registry, &session).unwrap();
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
