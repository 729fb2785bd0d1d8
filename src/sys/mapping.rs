//! Host memory from the kernel: on huge pages, on a chosen NUMA node, and already faulted in.

use super::{headroom, signals};
use crate::error::{Error, Result, bail};
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous, munmap};
use std::ops::Range;
use std::{ptr, thread};

const HUGE_PAGE: u64 = 2 << 20;
/// The smallest page of any supported system.
pub const SMALL_PAGE: u64 = 4096;
/// A thread is worth starting for this much first touch.
const TOUCH_PER_THREAD: u64 = 32 << 20;
const MAX_TOUCH_THREADS: u64 = 16;
/// The free memory is checked again once one part in this many has been taken, since other threads and
/// processes may be allocating too.
const SHARE_PER_CHECK: u64 = 16;

/// Zeroed, private memory, unmapped on drop.
pub struct Mapping {
    /// All that was mapped, with the room for aligning `address`.
    reserved: Range<u64>,
    address: u64,
    size: u64,
}

impl Mapping {
    /// `alignment` is a power of two.
    pub fn new(size: u64, alignment: u64, numa_node: Option<u32>) -> Result<Self> {
        let refused = |reason: &dyn std::fmt::Display| {
            Error::OutOfMemory(format!("could not allocate {size} bytes of host memory: {reason}"))
        };
        if size == 0 {
            bail!(Internal, "an empty mapping was requested");
        }
        let alignment = alignment.max(if size >= HUGE_PAGE { HUGE_PAGE } else { 1 });
        let length = size.checked_add(alignment - 1).ok_or_else(|| refused(&"size overflows"))?;
        let protection = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new anonymous mapping at an address of the kernel's choice affects nothing else.
        let mapped = unsafe {
            mmap_anonymous(ptr::null_mut(), length as usize, protection, MapFlags::PRIVATE)
        };
        let start = mapped.map_err(|error| refused(&error))?;
        let address = (start as u64).next_multiple_of(alignment);
        let mapping = Self { reserved: start as u64..start as u64 + length, address, size };
        // SAFETY: the range is the mapping just made. This is advice: a refusal only costs speed.
        let _ = unsafe { madvise(start, length as usize, Advice::LinuxHugepage) };
        // A fork would copy pinned pages at once, and could take a page from under a direct read.
        // SAFETY: as above; a child cannot use kvlift.
        let _ = unsafe { madvise(start, length as usize, Advice::LinuxDontFork) };
        if let Some(node) = numa_node {
            mapping.prefer_node(node);
        }
        let mut done = 0;
        while done < size {
            let free = headroom::check(size - done).map_err(|lack| refused(&lack))?;
            let step = (free / SHARE_PER_CHECK).next_multiple_of(HUGE_PAGE).min(size - done);
            mapping.touch(done..done + step);
            done += step;
        }
        Ok(mapping)
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// A preference and not a demand: a full node, or a container that forbids it, only costs speed.
    fn prefer_node(&self, node: u32) {
        let node = node as usize;
        let mut mask = vec![0u64; node / 64 + 2];
        mask[node / 64] = 1 << (node % 64);
        let start = self.reserved.start;
        let length = self.reserved.end - start;
        let policy = libc::MPOL_PREFERRED as libc::c_long;
        let bits = mask.len() * 64;
        // SAFETY: the range is this mapping, and `mask` holds `bits` bits.
        unsafe {
            libc::syscall(libc::SYS_mbind, start, length, policy, mask.as_ptr(), bits, 0usize)
        };
    }

    /// Faults in the pages at these offsets. The kernel zeroes each on the thread that touches it first.
    fn touch(&self, part: Range<u64>) {
        let size = part.end - part.start;
        let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
        let threads = (size / TOUCH_PER_THREAD).clamp(1, cores.min(MAX_TOUCH_THREADS));
        let share = size.div_ceil(threads).next_multiple_of(HUGE_PAGE);
        let touch = |first: u64| {
            for offset in (first..part.end.min(first + share)).step_by(SMALL_PAGE as usize) {
                // SAFETY: the byte is inside this mapping, which nothing else uses yet.
                unsafe { ((self.address + offset) as *mut u8).write_volatile(0) };
            }
        };
        thread::scope(|scope| {
            for first in (1..threads).map(|thread| part.start + thread * share) {
                let start = || thread::Builder::new().spawn_scoped(scope, move || touch(first));
                if signals::blocked(start).is_err() {
                    touch(first);
                }
            }
            touch(part.start);
        });
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let Range { start, end } = self.reserved;
        // SAFETY: this is the range that `mmap` returned, and its owner is done with it.
        let _ = unsafe { munmap(start as *mut _, (end - start) as usize) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_mapping_is_aligned_and_resident() {
        let mapping = Mapping::new(3 * TOUCH_PER_THREAD + 5, 1, Some(0)).unwrap();
        assert_eq!(mapping.address() % HUGE_PAGE, 0);
        let page = rustix::param::page_size() as u64;
        let mut pages = vec![0u8; mapping.size().div_ceil(page) as usize];
        // SAFETY: `pages` has one byte for each page of the mapping.
        let status = unsafe {
            libc::mincore(mapping.address() as *mut _, mapping.size() as usize, pages.as_mut_ptr())
        };
        assert_eq!(status, 0);
        assert!(pages.iter().all(|page| page & 1 == 1));
    }

    /// rustix gives this advice through `posix_madvise`, which must pass Linux's own kinds on.
    #[test]
    fn a_mapping_is_left_out_of_a_fork() {
        let mapping = Mapping::new(SMALL_PAGE, 1, None).unwrap();
        let contains_it = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
            Some(range.contains(&mapping.address()))
        };
        let areas = std::fs::read_to_string("/proc/self/smaps").unwrap();
        let mut lines = areas.lines().skip_while(|line| contains_it(line) != Some(true));
        let flags = lines.find(|line| line.starts_with("VmFlags:")).unwrap();
        assert!(flags.split(' ').any(|flag| flag == "dc"), "{flags}");
    }

    #[test]
    fn impossible_sizes_are_refused() {
        for size in [1 << 60, u64::MAX] {
            assert!(matches!(Mapping::new(size, 1, None), Err(Error::OutOfMemory(_))));
        }
    }
}
