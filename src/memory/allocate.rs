//! Memory that kvlift allocates and owns.

use super::{Memory, Storage};
use crate::error::{Error, Result, bail};
use crate::sys::cuda::{Device, DeviceBuffer, PinnedBuffer};
use crate::sys::mapping::Mapping;
use std::sync::Arc;

/// Makes one zeroed `Memory` for each size. All are cut from a single allocation, since allocating and
/// pinning cost by the call as well as by the byte. `alignment` is a power of two.
pub fn allocate(
    storage: Storage,
    sizes: &[u64],
    alignment: u64,
    device: impl FnOnce() -> Result<Arc<Device>>,
) -> Result<Vec<Arc<Memory>>> {
    let alignment = alignment.max(DeviceBuffer::ALIGNMENT);
    let (mut offsets, mut total) = (Vec::new(), 0u64);
    for &size in sizes {
        if size == 0 {
            bail!(InvalidArgument, "size is 0, but must be at least 1");
        }
        let offset = total.next_multiple_of(alignment);
        offsets.push(offset);
        total =
            offset.checked_add(size).filter(|end| *end <= i64::MAX as u64).ok_or_else(|| {
                Error::OutOfMemory(format!(
                    "could not allocate {size} bytes: the limit is {}",
                    i64::MAX
                ))
            })?;
    }
    let (start, seams, owner): (u64, Vec<u64>, Arc<dyn Send + Sync>) = match storage {
        Storage::System => {
            let mapping = Mapping::new(total, alignment, None)?;
            (mapping.address(), Vec::new(), Arc::new(mapping))
        }
        Storage::File => {
            bail!(InvalidArgument, "storage is file, which takes kvlift_pool_open_file")
        }
        Storage::Remote => {
            bail!(InvalidArgument, "storage is remote, which takes kvlift_peer_import")
        }
        Storage::Pinned => {
            let buffer = PinnedBuffer::new(&device()?, total, alignment)?;
            (buffer.address(), buffer.pieces().to_vec(), Arc::new(buffer))
        }
        Storage::Device => {
            let buffer =
                DeviceBuffer::zeroed(&device()?, total + (alignment - DeviceBuffer::ALIGNMENT))?;
            (buffer.address().next_multiple_of(alignment), Vec::new(), Arc::new(buffer))
        }
    };
    let cut = |(offset, &size): (u64, &u64)| Memory {
        seams: seams.clone(),
        _owner: Some(owner.clone()),
        ..Memory::borrowed(storage, start + offset, size)
    };
    Ok(offsets.into_iter().zip(sizes).map(cut).map(Arc::new).collect())
}
