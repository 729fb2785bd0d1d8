//! Looks for room before work that would abort the process for lack of it: Rust does if `malloc`
//! fails, and UCX if its thread cannot start or finds no descriptor.
//! Another thread may still take the room in between.

use crate::error::{Error, Result, bail};
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::RwLock;
use std::{io, ptr, thread};

/// Whether that much could be mapped now. None of it is touched.
pub fn check_memory(size: usize, purpose: impl FnOnce() -> String) -> Result<()> {
    let (protection, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: a new anonymous mapping at an address of the kernel's choice affects nothing else.
    let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        let error = io::Error::last_os_error();
        bail!(
            OutOfMemory,
            "could not allocate the {size} bytes that {} may need: {error}",
            purpose()
        );
    }
    // SAFETY: it is the mapping just made, and nothing else knows of it.
    unsafe { libc::munmap(start, size) };
    Ok(())
}

/// Whether that many more descriptors could be open at once.
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
pub fn check_descriptors(count: usize, purpose: &str) -> Result<()> {
    let open = |_| OpenOptions::new().read(true).custom_flags(libc::O_PATH).open("/");
    match (0..count).map(open).collect::<io::Result<Vec<_>>>() {
        Ok(_) => Ok(()),
        Err(error) => {
            bail!(System, "could not open the {count} descriptors that {purpose} may need: {error}")
        }
    }
}

/// Whether that many more threads could run at once.
#[cfg_attr(not(feature = "nixl"), allow(dead_code))]
pub fn check_threads(count: usize, purpose: &str) -> Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let start = |_| thread::Builder::new().spawn_scoped(scope, || drop(gate.read()));
        let started: io::Result<Vec<_>> = (0..count).map(start).collect();
        drop(closed);
        let started = started.map_err(|error| {
            Error::System(format!("could not start {count} threads for {purpose}: {error}"))
        })?;
        started.into_iter().for_each(|thread| drop(thread.join()));
        Ok(())
    })
}
