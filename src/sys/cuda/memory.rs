//! Device and pinned memory: making it, and asking the driver about the caller's.

use super::device::{Current, Device};
use super::driver::cu;
use crate::error::{Error, Result};
use crate::sys::mapping::Mapping;
use cudarc::driver::sys::{self, CUpointer_attribute};
use std::ffi::c_void;
use std::ops::Range;
use std::sync::Arc;

/// Drivers refuse to pin 512 GiB in one call.
const LARGEST_PIN: u64 = 64 << 30;

/// The start and length of each piece that a range is pinned in.
fn pins(address: u64, size: u64) -> impl Iterator<Item = (u64, u64)> {
    (0..size)
        .step_by(LARGEST_PIN as usize)
        .map(move |offset| (address + offset, LARGEST_PIN.min(size - offset)))
}

fn allocation_failed(error: Error, verb: &str, size: u64, kind: &str) -> Error {
    let message = format!("could not {verb} {size} bytes of {kind} memory: {error}");
    match error {
        Error::OutOfMemory(_) => Error::OutOfMemory(message),
        _ => Error::Cuda(message),
    }
}

pub struct DeviceBuffer {
    device: Arc<Device>,
    address: u64,
}

impl DeviceBuffer {
    /// What the driver aligns every allocation to.
    pub const ALIGNMENT: u64 = 256;

    pub fn new(device: &Arc<Device>, size: u64) -> Result<Self> {
        let (_current, mut address) = (device.enter()?, 0);
        // SAFETY: the context is current, and `address` is a local.
        unsafe { cu!(cuMemAlloc_v2(&mut address, size as usize)) }
            .map_err(|error| allocation_failed(error, "allocate", size, "device"))?;
        Ok(Self { device: device.clone(), address })
    }

    pub fn address(&self) -> u64 {
        self.address
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        let address = self.address;
        // SAFETY: `new` allocated it, and work that uses it holds this buffer until it has ended.
        self.device.dispose(move || unsafe { cu!(cuMemFree_v2(address)) });
    }
}

/// Our own mapping, registered with the driver: many times faster to make than `cuMemHostAlloc`,
/// which faults small pages in on one thread. It stays readable after the driver shuts down.
pub struct PinnedBuffer {
    device: Arc<Device>,
    mapping: Arc<Mapping>,
    /// The start of each registered piece.
    pieces: Vec<u64>,
}

impl PinnedBuffer {
    pub fn new(device: &Arc<Device>, size: u64, alignment: u64) -> Result<Self> {
        let mapping = Arc::new(Mapping::new(size, alignment, device.numa_node)?);
        let mut buffer = Self { device: device.clone(), mapping, pieces: Vec::new() };
        let current = device.enter()?;
        let flags = sys::CU_MEMHOSTREGISTER_PORTABLE | sys::CU_MEMHOSTREGISTER_DEVICEMAP;
        for (start, length) in pins(buffer.address(), size) {
            // SAFETY: the piece lies in `buffer`'s mapping, which is unpinned before it is unmapped.
            unsafe { cu!(cuMemHostRegister_v2(start as *mut c_void, length as usize, flags)) }
                .map_err(|error| allocation_failed(error, "pin", size, "host"))?;
            buffer.pieces.push(start);
        }
        match current.locate(buffer.address())? {
            Some(Residence::Pinned) => Ok(buffer),
            _ => Err(Error::Unsupported("this GPU cannot address host memory directly".into())),
        }
    }

    pub fn address(&self) -> u64 {
        self.mapping.address()
    }

    pub fn size(&self) -> u64 {
        self.mapping.size()
    }

    pub fn pieces(&self) -> &[u64] {
        &self.pieces
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        let (mapping, pieces) = (self.mapping.clone(), std::mem::take(&mut self.pieces));
        self.device.dispose(move || {
            for start in pieces {
                // SAFETY: `new` registered it, and work that uses it holds this buffer.
                let _ = unsafe { cu!(cuMemHostUnregister(start as *mut c_void)) };
            }
            drop(mapping);
            Ok(())
        });
    }
}

/// What the driver knows an address to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Residence {
    Pinned,
    /// Pinned, but kernels cannot reach it at its host address.
    PinnedUnmapped,
    Device(u32),
    Managed,
}

/// For an attribute that is a boolean or an unsigned int.
fn flags_of(address: u64, attribute: CUpointer_attribute) -> Result<u32> {
    let mut flags = 0u64;
    // SAFETY: `flags` is a local, and large enough for either.
    unsafe { cu!(cuPointerGetAttribute((&raw mut flags).cast(), attribute, address)) }?;
    Ok(flags as u32)
}

impl Current<'_> {
    /// `None` for pageable memory and for addresses that are not mapped.
    pub fn locate(&self, address: u64) -> Result<Option<Residence>> {
        use CUpointer_attribute::*;
        let (mut kind, mut managed, mut ordinal, mut on_device) = (0u32, 0u32, 0u32, 0u64);
        let mut attributes = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
        ];
        let mut outputs: [*mut c_void; 4] = [
            (&raw mut kind).cast(),
            (&raw mut managed).cast(),
            (&raw mut ordinal).cast(),
            (&raw mut on_device).cast(),
        ];
        // SAFETY: each output has the type that the driver documents for its attribute.
        unsafe {
            cu!(cuPointerGetAttributes(4, attributes.as_mut_ptr(), outputs.as_mut_ptr(), address))
        }?;
        let host = kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32;
        Ok(match kind {
            0 => None,
            _ if managed != 0 => Some(Residence::Managed),
            _ if host && on_device == address => Some(Residence::Pinned),
            _ if host => Some(Residence::PinnedUnmapped),
            _ => Some(Residence::Device(ordinal)),
        })
    }

    /// Whether this GPU may read `address` but not write it.
    pub fn is_read_only(&self, address: u64) -> bool {
        flags_of(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_ACCESS_FLAGS)
            == Ok(sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READ as u32)
    }

    /// Whether CUDA IPC takes this device memory: not if it is VMM, managed or stream-ordered.
    pub fn is_shareable(&self, address: u64) -> bool {
        flags_of(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE)
            .is_ok_and(|flag| flag != 0)
    }

    /// The allocation, registration or virtual-memory mapping around `address`, if this GPU may
    /// access it.
    pub fn piece_around(&self, address: u64) -> Option<Range<u64>> {
        let (mut start, mut size) = (0, 0);
        // SAFETY: the context is current, and both outputs are locals.
        unsafe { cu!(cuMemGetAddressRange_v2(&mut start, &mut size, address)) }.ok()?;
        Some(start..start + size as u64).filter(|piece| piece.contains(&address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// H13.
    #[test]
    fn a_huge_pool_is_pinned_in_pieces_and_none_is_rounded_up() {
        let gib = |count: u64| count << 30;
        let whole = (0..8).map(|piece| (4096 + gib(64 * piece), gib(64)));
        assert!(pins(4096, gib(513)).eq(whole.chain([(4096 + gib(512), gib(1))])));
        assert!(pins(4096, gib(3)).eq([(4096, gib(3))]));
    }
}
