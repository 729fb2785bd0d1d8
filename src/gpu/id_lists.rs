//! The ids of a prepared transfer's launch, on the host or on the GPU.

use super::argument::IdList;
use crate::error::{Result, bail};
use crate::layout::SKIPPED;
use crate::primitives::atomic::{AtomicU32, Ordering};
use crate::stream::Pinned;
use crate::sync::Lease;
use crate::sys::cuda::{Current, Residence};

/// A list as the caller gives it.
#[derive(Clone, Copy)]
pub struct GivenIds {
    /// The argument's name, for errors.
    pub name: &'static str,
    pub address: u64,
    pub count: usize,
    /// Of one id: 4 or 8.
    pub bytes: u16,
    /// In its pool.
    pub blocks: u32,
    pub may_skip: bool,
}

pub enum Ids {
    /// Each is within its pool, or `SKIPPED`.
    OnHost(Vec<u32>),
    /// The kernel checks them.
    OnGpu(IdList),
}

impl GivenIds {
    /// Copies and checks ids that are on the host.
    ///
    /// # Safety
    /// The address is 0, or has that many ids in host or device memory.
    pub unsafe fn read(self, current: &Current, ordinal: u32) -> Result<Ids> {
        let Self { name, address, count, bytes, blocks, may_skip } = self;
        if count == 0 {
            return Ok(Ids::OnHost(Vec::new()));
        }
        if address == 0 {
            bail!(InvalidArgument, "{name} is NULL");
        }
        if !address.is_multiple_of(bytes.into()) {
            bail!(InvalidArgument, "{name} is {address:#x}, but must be aligned to {bytes} bytes");
        }
        match current.locate(address)? {
            Some(Residence::Device(gpu)) if gpu != ordinal => {
                bail!(InvalidArgument, "{name} is on GPU {gpu}, but the context uses GPU {ordinal}")
            }
            Some(Residence::Device(_) | Residence::Managed) => {
                self.check_extent(current)?;
                Ok(Ids::OnGpu(IdList { address, blocks, bytes, may_skip: may_skip.into() }))
            }
            // SAFETY: the caller vouches for the ids, which are aligned and in host memory.
            _ if bytes == 4 => unsafe {
                self.copy(std::slice::from_raw_parts(address as *const u32, count), u32::MAX)
            },
            // SAFETY: as above.
            _ => unsafe {
                self.copy(std::slice::from_raw_parts(address as *const u64, count), u64::MAX)
            },
        }
    }

    /// A kernel that read past the list's allocation would break the whole CUDA context.
    fn check_extent(self, current: &Current) -> Result<()> {
        let Self { name, address, count, bytes, .. } = self;
        let mut next = address;
        while next < address + count as u64 * u64::from(bytes) {
            let Some(piece) = current.piece_around(next) else {
                let room = (next - address) / u64::from(bytes);
                bail!(
                    OutOfRange,
                    "launch.count is {count}, but the allocation of {name} ends after {room} ids"
                );
            };
            next = piece.end;
        }
        Ok(())
    }

    fn copy<Id: Copy + PartialEq + Into<u64>>(self, ids: &[Id], all_ones: Id) -> Result<Ids> {
        let Self { name, blocks, may_skip, .. } = self;
        let is_beyond = |id: &Id| ((*id).into() >= blocks.into()) & !(may_skip & (*id == all_ones));
        // The fold vectorises, unlike a search, which is left to the error path.
        if ids.iter().fold(false, |beyond, id| beyond | is_beyond(id))
            && let Some(entry) = ids.iter().position(is_beyond)
        {
            let id: u64 = ids[entry].into();
            bail!(
                OutOfRange,
                "{name}[{entry}] is {id}, but the pool has {blocks} blocks (0 to {})",
                blocks - 1
            );
        }
        const _: () = assert!(u64::MAX as u32 == SKIPPED);
        Ok(Ids::OnHost(ids.iter().map(|id| (*id).into() as u32).collect()))
    }
}

/// A word that a kernel sets when it meets an id outside its pool.
pub struct BadIdFlag(pub(super) Lease<Pinned>);

impl BadIdFlag {
    /// Whether it has been set since the last call.
    pub fn take(&self) -> bool {
        // SAFETY: the lease owns this aligned word, which the host only ever accesses atomically.
        let word = unsafe { AtomicU32::from_ptr(self.0.address as *mut u32) };
        word.load(Ordering::Acquire) != 0 && word.swap(0, Ordering::AcqRel) != 0
    }
}
