//! Finds out what a context can do for two pools, so that choosing the route stays pure.

use super::nixl::Copier;
use super::preferences::Policy;
use super::route::{Abilities, Tier};
use super::timeline::Order;
use super::{Options, Resources};
use crate::error::Result;
use crate::memory::{DevicePaths, Pool, Reach, Storage};
use std::sync::Arc;

pub struct Survey {
    pub tiers: [Tier; 2],
    pub abilities: Abilities,
    /// Present if the whole operation can go through NIXL within this process.
    pub copier: Option<Arc<Copier>>,
}

impl Survey {
    /// A `plain` operation is a transfer with no digests. Only those take the direct paths.
    pub fn take(
        resources: &Resources,
        pools: [&Pool; 2],
        options: Options,
        plain: bool,
    ) -> Result<Self> {
        let Options { order, preferences, .. } = options;
        let find = |storage| pools.into_iter().find(|pool| pool.storage == storage);
        let (file, remote) = (find(Storage::File), find(Storage::Remote).is_some());
        let gpu = find(Storage::Device).map(|_| resources.gpu()).transpose()?;
        let own_stream = if let Order::Within(stream) = order { Some(stream) } else { None };

        let nixl =
            resources.nixl().ok().filter(|_| plain && preferences.policy != Policy::PreferNative);
        let device = gpu.map(|gpu| &gpu.timeline.device);
        let copier = match (nixl, file, device) {
            (Some(nixl), Some(file), Some(device)) if preferences.allow_gds => {
                // It fails every block if one is lost.
                let is_whole = file.file.as_ref().is_some_and(|file| !file.is_partly_lost());
                nixl.gds(device, file).filter(|_| is_whole)
            }
            (Some(nixl), None, _) if preferences.policy == Policy::PreferNixl && !remote => {
                nixl.copier(device)
            }
            _ => None,
        };
        let abilities = Abilities {
            batch_copy: gpu.is_some_and(|gpu| gpu.abilities(own_stream).batch_copy),
            io_uring: file.is_some() && resources.disk()?.check_ring().is_ok(),
            nixl_files: file.is_some() && resources.posix(preferences).is_some(),
            nixl_copies: copier.is_some() && file.is_none(),
            gds: copier.is_some() && file.is_some(),
            staging_slot_bytes: resources.settings.staging_slot_bytes,
        };

        // UCX may call CUDA for device memory, so it touches none that a stream is waiting for.
        let gpu_direct =
            plain && preferences.allow_gpu_rdma && own_stream.is_none() && has_device_path(pools);
        let local_gpu_direct = remote && gpu_direct && resources.network()?.device.is_some();
        let tiers = pools.map(|pool| Tier {
            storage: pool.storage,
            direct: pool.file.as_ref().and_then(|file| file.direct),
            shortest_plain_run: pool.file.as_ref().map_or(0, |file| file.gaps.limit),
            on_gpu: pool.remote.as_ref().map_or(pool.storage, |remote| remote.owner_storage)
                == Storage::Device,
            reach: match (&pool.remote, pool.storage) {
                (Some(remote), _) if gpu_direct || remote.owner_storage.is_host() => remote.reach,
                (None, Storage::System | Storage::Pinned) => Reach::InPlace,
                (None, Storage::Device) if local_gpu_direct && pool.is_shareable() => {
                    Reach::InPlace
                }
                (None, Storage::Device) if local_gpu_direct => Reach::Packed,
                _ => Reach::Staged,
            },
        });
        Ok(Self { tiers, abilities, copier: copier.cloned() })
    }
}

/// Whether the connection to a peer's pool can touch the device memory of these two in place.
fn has_device_path(pools: [&Pool; 2]) -> bool {
    pools.iter().filter_map(|pool| pool.remote.as_ref()).all(|remote| {
        match remote.session.device_paths {
            DevicePaths::None => false,
            DevicePaths::BetweenGpus => {
                remote.owner_storage == Storage::Device
                    && pools.iter().any(|pool| pool.storage == Storage::Device)
            }
            DevicePaths::All => true,
        }
    })
}
