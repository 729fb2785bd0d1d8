//! The memory or file behind a pool, read and written without kvlift.

use crate::api::{Context, Layout, Memory, Pool};
use crate::baseline::{Copies, Driver};
use crate::baseline::{Folder, Scratch};
use anyhow::{Context as _, Result};
use kvlift::ffi::*;
use std::ptr;

/// What stores are made with.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub context: &'a Context,
    pub driver: Option<&'a Driver>,
    pub folder: Option<&'a Folder>,
}

pub struct Store<'a> {
    site: Site<'a>,
    storage: i32,
    /// The address of the first byte, or 0 in a file.
    pub base: u64,
    pub size: u64,
    backing: Backing,
}

enum Backing {
    Memory { _owner: Memory },
    File(Scratch),
}

pub fn one_copy(from: u64, to: u64, size: u64) -> Copies {
    let mut copies = Copies::default();
    copies.push(from, to, size);
    copies
}

/// Copies with one driver call or one `memcpy` each.
///
/// # Safety
/// The ranges are valid and disjoint, in host memory if there is no driver, and nothing else uses
/// the destinations.
pub unsafe fn copy_each(driver: Option<&Driver>, copies: &Copies) -> Result<()> {
    // SAFETY: the caller's contract is these calls'.
    unsafe {
        let Some(driver) = driver else {
            copies.iter().for_each(|(from, to, size)| {
                ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, size)
            });
            return Ok(());
        };
        driver.stream.copy_each(copies).and(driver.stream.synchronize())
    }
}

impl<'a> Store<'a> {
    pub fn new(site: Site<'a>, storage: i32, size: u64) -> Result<Self> {
        let (base, backing) = if storage == KVLIFT_STORAGE_FILE {
            (0, Backing::File(site.folder.context("a file needs --disk")?.create(size)?))
        } else {
            let memory = site.context.allocate(storage, size as usize)?;
            (memory.address()?, Backing::Memory { _owner: memory })
        };
        Ok(Self { site, storage, base, size, backing })
    }

    pub fn scratch(&self) -> Option<&Scratch> {
        if let Backing::File(scratch) = &self.backing { Some(scratch) } else { None }
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (from, size) = (self.locate(offset, bytes.len() as u64), bytes.len() as u64);
        match self.scratch() {
            Some(scratch) => scratch.read(offset, bytes),
            // SAFETY: `locate` checked our range, and the other is borrowed exclusively.
            None => unsafe {
                copy_each(self.driver(), &one_copy(from, bytes.as_mut_ptr() as u64, size))
            },
        }
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let (to, size) = (self.locate(offset, bytes.len() as u64), bytes.len() as u64);
        match self.scratch() {
            Some(scratch) => scratch.write(offset, bytes),
            // SAFETY: `locate` checked our range, and the command runs one copy at a time.
            None => unsafe { copy_each(self.driver(), &one_copy(bytes.as_ptr() as u64, to, size)) },
        }
    }

    pub fn fill(&self, value: u8) -> Result<()> {
        // SAFETY: the range is the store's, and the command runs one copy at a time.
        unsafe {
            match (self.scratch(), self.driver()) {
                (Some(scratch), _) => scratch.write(0, &vec![value; self.size as usize]),
                (_, Some(Driver { stream, .. })) => {
                    stream.fill(self.base, self.size, value).and(stream.synchronize())
                }
                _ => {
                    ptr::write_bytes(self.base as *mut u8, value, self.size as usize);
                    Ok(())
                }
            }
        }
    }

    /// A pool whose allocations, of `each` bytes, lie end to end from the store's start.
    ///
    /// # Safety
    /// The pool is not used after the store is dropped.
    pub unsafe fn pool(&self, layout: &Layout, allocations: u64, each: u64) -> Result<Pool> {
        let register = |index| {
            let (context, start) = (self.site.context, self.locate(index * each, each));
            match self.scratch() {
                Some(scratch) => context.register_file(&scratch.file, start, each),
                // SAFETY: `locate` checked the range, and the caller keeps it allocated.
                None => unsafe { context.register(self.storage, start, each as usize) },
            }
        };
        Pool::new(layout, &(0..allocations).map(register).collect::<Result<Vec<_>>>()?)
    }

    fn locate(&self, offset: u64, size: u64) -> u64 {
        assert!(offset + size <= self.size, "a range lies in its store");
        self.base + offset
    }

    fn driver(&self) -> Option<&Driver> {
        self.site.driver.filter(|_| self.storage == KVLIFT_STORAGE_DEVICE)
    }
}
