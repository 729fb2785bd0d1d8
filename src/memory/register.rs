//! Takes the caller's memory, after checking that all of it is what the caller says.

use super::{Memory, Storage};
use crate::error::{Error, Result, bail};
use crate::sys::cuda::{Device, Residence};
use crate::sys::protection::{self, Access};
use std::ops::Range;
use std::sync::Arc;

impl Memory {
    /// `device` is called only for pinned and device memory, so system memory never starts CUDA.
    ///
    /// # Safety
    /// The range stays allocated until `unregister` succeeds, or until this value has been dropped.
    pub unsafe fn register(
        storage: Storage,
        address: u64,
        size: u64,
        device: impl FnOnce() -> Result<Arc<Device>>,
    ) -> Result<Self> {
        if size == 0 {
            bail!(InvalidArgument, "size is 0, but must be at least 1");
        }
        let Some(end) = address.checked_add(size) else {
            bail!(
                InvalidArgument,
                "size is {size}, which from address {address:#x} overflows 64 bits"
            );
        };
        let claim = Claim { storage, range: address..end };
        let mut memory = Self::borrowed(storage, address, size);
        match storage {
            Storage::System => {}
            Storage::File => {
                bail!(InvalidArgument, "storage is file, which takes kvlift_memory_register_file")
            }
            Storage::Remote => {
                bail!(InvalidArgument, "storage is remote, which takes kvlift_peer_import")
            }
            Storage::Pinned | Storage::Device => {
                claim.check_with_driver(&*device()?, &mut memory)?
            }
        }
        memory.writable &= storage == Storage::Device || claim.check_with_kernel()?;
        Ok(memory)
    }
}

struct Claim {
    storage: Storage,
    range: Range<u64>,
}

impl Claim {
    fn false_at(&self, address: u64, truth: &str) -> Error {
        let (storage, Range { start, end }) = (self.storage, &self.range);
        let (size, offset) = (end - start, address - start);
        Error::InvalidArgument(format!(
            "the {size} bytes at address {start:#x} were given as {storage} memory, but byte {offset} is {truth}"
        ))
    }

    /// Checks that the CPU can read the range, and returns whether it can write it too.
    fn check_with_kernel(&self) -> Result<bool> {
        match protection::access(self.range.clone())? {
            Some(Access::NoneAt(address)) => {
                Err(self
                    .false_at(address, "not readable by the CPU: it is unmapped, or device memory"))
            }
            access => Ok(access != Some(Access::ReadOnly)),
        }
    }

    /// Walks the driver's pieces over the range. Notes in `memory` their seams, and what they all allow.
    fn check_with_driver(&self, device: &Device, memory: &mut Memory) -> Result<()> {
        let current = device.enter()?;
        let mut next = self.range.start;
        loop {
            let truth = match (self.storage, current.locate(next)?) {
                (Storage::Pinned, Some(Residence::Pinned))
                | (Storage::Device, Some(Residence::Managed)) => None,
                (Storage::Device, Some(Residence::Device(gpu))) if gpu == device.ordinal => None,
                (Storage::Device, Some(Residence::Device(gpu))) => {
                    Some(format!("on GPU {gpu}, and the context uses GPU {}", device.ordinal))
                }
                (Storage::Pinned, Some(Residence::PinnedUnmapped)) => Some(
                    "not mapped for the GPU at that address; register it as system memory".into(),
                ),
                (_, Some(Residence::Pinned | Residence::PinnedUnmapped)) => {
                    Some("pinned host memory".into())
                }
                (_, Some(Residence::Device(_))) => Some("device memory".into()),
                (_, Some(Residence::Managed)) => {
                    Some("managed memory, which counts as device".into())
                }
                (_, None) => Some(
                    "unknown to CUDA: it is pageable, or past the end of the allocation".into(),
                ),
            };
            if let Some(truth) = truth {
                return Err(self.false_at(next, &truth));
            }
            memory.writable &= !current.is_read_only(next);
            memory.shareable &= self.storage != Storage::Device || current.is_shareable(next);
            let piece = current.piece_around(next);
            next =
                piece.ok_or_else(|| self.false_at(next, "not mapped for this GPU to access"))?.end;
            if next >= self.range.end {
                return Ok(());
            }
            memory.seams.push(next);
        }
    }
}
