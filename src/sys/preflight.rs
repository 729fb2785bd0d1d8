//! Checks that memory, descriptors or threads can be had, before work that would abort the process
//! without them: Rust does if `malloc` fails, and UCX if its thread cannot start or finds no descriptor.
//! Another thread may still take them between the check and the work.

use super::stdio;
use crate::error::{Result, bail};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::sync::RwLock;
use std::{io, ptr, thread};

/// Whether that much could be mapped now. None of it is touched.
pub fn check_memory(size: usize, purpose: impl FnOnce() -> String) -> Result<()> {
    let protection = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new anonymous mapping at an address of the kernel's choice affects nothing else.
    let start =
        match unsafe { mmap_anonymous(ptr::null_mut(), size, protection, MapFlags::PRIVATE) } {
            Ok(start) => start,
            Err(error) => bail!(
                OutOfMemory,
                "could not allocate the {size} bytes that {} may need: {error}",
                purpose()
            ),
        };
    // SAFETY: it is the mapping just made, and nothing else knows of it.
    let _ = unsafe { munmap(start, size) };
    Ok(())
}

/// Whether that many more descriptors could be open at once.
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
pub fn check_descriptors(count: usize, purpose: &str) -> Result<()> {
    let opened: io::Result<Vec<_>> = (0..count).map(|_| stdio::open_placeholder()).collect();
    if let Err(error) = opened {
        bail!(System, "could not open the {count} descriptors that {purpose} may need: {error}");
    }
    Ok(())
}

/// Whether that many more threads could run at once.
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
pub fn check_threads(count: usize, purpose: &str) -> Result<()> {
    // Each thread waits for this lock, so none ends before all have started.
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let mut started = Vec::new();
        for _ in 0..count {
            match thread::Builder::new().spawn_scoped(scope, || drop(gate.read())) {
                Ok(thread) => started.push(thread),
                Err(error) => {
                    bail!(System, "could not start {count} threads for {purpose}: {error}")
                }
            }
        }
        drop(closed);
        for thread in started {
            let _ = thread.join();
        }
        Ok(())
    })
}
