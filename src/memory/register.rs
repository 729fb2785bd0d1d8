//! Takes the caller's memory, after checking that all of it is what the caller says.

use super::mapped_file::MappedFile;
use super::range::Memory;
use super::storage::Storage;
use super::view::{Container, Position, View};
use crate::error::{Error, Result, bail};
use crate::sys::access;
use crate::sys::areas::{Area, Areas};
use crate::sys::cuda::{Device, Residence};
use once_cell::unsync::OnceCell;
use std::ops::Range;
use std::sync::Arc;

const UNREADABLE: &str = "not readable by the CPU: it is unmapped, or device memory";

/// Registers the ranges of one call, which share one look at the process's mappings.
#[derive(Default)]
pub struct Registrar {
    areas: OnceCell<Option<Areas>>,
}

impl Registrar {
    /// `device` is called only for pinned and device memory, so system memory never starts CUDA.
    ///
    /// # Safety
    /// The range stays allocated until `unregister` succeeds, or until the result has been dropped.
    pub unsafe fn register(
        &mut self,
        storage: Storage,
        address: u64,
        size: u64,
        device: impl FnOnce() -> Result<Arc<Device>>,
    ) -> Result<Memory> {
        if size == 0 {
            bail!(InvalidArgument, "size is 0, but must be at least 1");
        }
        let Some(end) = address.checked_add(size) else {
            bail!(
                InvalidArgument,
                "size is {size}, which from address {address:#x} overflows 64 bits"
            );
        };
        let declared = DeclaredRange { storage, range: address..end };
        let mut memory = Memory::borrowed(storage, address, size);
        match storage {
            Storage::System => {}
            Storage::File => {
                bail!(InvalidArgument, "storage is file, which takes kvlift_memory_register_file")
            }
            Storage::Remote => {
                bail!(InvalidArgument, "storage is remote, which takes kvlift_peer_import")
            }
            Storage::Pinned | Storage::Device => {
                declared.check_with_driver(&*device()?, &mut memory)?
            }
        }
        if storage.is_host() {
            self.areas.get_or_try_init(Areas::open)?;
            match self.areas.get_mut().and_then(Option::as_mut) {
                Some(areas) => declared.check_areas(areas, &mut memory)?,
                None => declared.check_by_probing(&mut memory)?,
            }
        }
        Ok(memory)
    }
}

/// Addresses, and the storage that the caller says they are.
struct DeclaredRange {
    storage: Storage,
    range: Range<u64>,
}

impl DeclaredRange {
    fn mismatch_at(&self, address: u64, actual: &str) -> Error {
        let storage = self.storage;
        let Range { start, end } = self.range;
        let size = end - start;
        let offset = address - start;
        Error::InvalidArgument(format!(
            "the {size} bytes at address {start:#x} were given as {storage} memory, but byte {offset} is {actual}"
        ))
    }

    /// Walks the kernel's areas over the range. Notes in `memory` their files, and what they all allow.
    fn check_areas(&self, areas: &mut Areas, memory: &mut Memory) -> Result<()> {
        let mut next = self.range.start;
        while next < self.range.end {
            let Some(area) = areas.around(next)?.filter(|area| area.readable) else {
                return Err(self.mismatch_at(next, UNREADABLE));
            };
            memory.writable &= area.writable;
            if let Some(file) = MappedFile::of(&area) {
                let part = next..area.range.end.min(self.range.end);
                self.check_file(&area, &file, part.clone())?;
                memory.mapped.extend(views_of(&area, &file).filter_map(|it| it.within(&part)));
            }
            next = area.range.end;
        }
        Ok(())
    }

    /// Refuses a part of an area that would bring SIGBUS if it were touched.
    fn check_file(&self, area: &Area, file: &MappedFile, part: Range<u64>) -> Result<()> {
        let name = area.name.display();
        let size = part.end - part.start;
        if let Some(capacity) = file.capacity()
            && capacity < size
        {
            bail!(
                OutOfMemory,
                "the {size} bytes at address {:#x} map {name}, but its file system has room for only \
                 {capacity} bytes of it",
                part.start
            );
        }
        if let Some(address) = file.first_past_end(part) {
            let actual = format!("past the end of the file that is mapped there, {name}");
            return Err(self.mismatch_at(address, &actual));
        }
        Ok(())
    }

    /// Without `/proc`. It finds any hole, but tries only the two ends, since trying a page commits it.
    fn check_by_probing(&self, memory: &mut Memory) -> Result<()> {
        let Range { start, end } = self.range;
        let unreadable = access::first_hole(start..end)
            .or_else(|| access::unreadable_tail(start..start + 1))
            .or_else(|| access::unreadable_tail(start..end));
        if let Some(address) = unreadable {
            return Err(self.mismatch_at(address, &format!("{UNREADABLE}, or past its file's end")));
        }
        memory.writable &= access::can_write(start) && access::can_write(end - 1);
        Ok(())
    }

    /// Walks the driver's pieces over the range. Notes in `memory` their seams, and what they all allow.
    fn check_with_driver(&self, device: &Device, memory: &mut Memory) -> Result<()> {
        let current = device.enter()?;
        let mut next = self.range.start;
        loop {
            if let Some(actual) =
                describe_mismatch(self.storage, current.locate(next)?, device.ordinal)
            {
                return Err(self.mismatch_at(next, &actual));
            }
            memory.writable &= !current.is_read_only(next);
            memory.shareable &= self.storage != Storage::Device || current.is_shareable(next);
            let Some(piece) = current.piece_around(next) else {
                return Err(self.mismatch_at(next, "not mapped for this GPU to access"));
            };
            if self.storage == Storage::Device
                && !current.is_shareable(next)
                && let Some(handle) = current.physical_allocation(next)
            {
                // `cuMemMap` always maps an allocation from its start.
                let start = Position { container: Container::Gpu(handle), offset: 0 };
                memory.mapped.push(View { addresses: piece.clone(), start, private: false });
            }
            memory.seams.push(piece.start);
            next = piece.end;
            if next >= self.range.end {
                return Ok(());
            }
        }
    }
}

/// What the driver found an address to be, unless that is the declared storage on GPU `ordinal`.
fn describe_mismatch(declared: Storage, found: Option<Residence>, ordinal: u32) -> Option<String> {
    let actual = match (declared, found) {
        (Storage::Pinned, Some(Residence::Pinned)) => return None,
        (Storage::Device, Some(Residence::Managed)) => return None,
        (Storage::Device, Some(Residence::Device(gpu))) if gpu == ordinal => return None,
        (Storage::Device, Some(Residence::Device(gpu))) => {
            &format!("on GPU {gpu}, and the context uses GPU {ordinal}")
        }
        (Storage::Pinned, Some(Residence::PinnedUnmapped)) => {
            "not mapped for the GPU at that address; register it as system memory"
        }
        (_, Some(Residence::Pinned | Residence::PinnedUnmapped)) => "pinned host memory",
        (_, Some(Residence::Device(_))) => "device memory",
        (_, Some(Residence::Managed)) => "managed memory, which counts as device",
        (_, None) => "unknown to CUDA: it is pageable, or past the end of the allocation",
    };
    Some(actual.to_owned())
}

fn views_of(area: &Area, file: &MappedFile) -> impl Iterator<Item = View> {
    let containers: Vec<_> = match file.system_v_id() {
        Some(id) => vec![Container::SystemV(id)],
        None => file.ids().into_iter().map(Container::File).collect(),
    };
    containers.into_iter().map(|container| View {
        addresses: area.range.clone(),
        start: Position { container, offset: area.offset },
        private: !area.shared,
    })
}
