//! The plain way to use a file: one `pread`, one `pwrite` or both for each block, on one thread.

use super::store::{Site, Store};
use crate::baseline::Copies;
use anyhow::{Context, Result};
use kvlift::ffi::KVLIFT_STORAGE_SYSTEM;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub struct FileLoop<'a> {
    /// `None` for the end that is in host memory, if one is.
    files: [Option<File>; 2],
    blocks: Copies,
    /// Holds a block between two files. It starts on a page, as direct I/O needs.
    buffer: Store<'a>,
}

impl<'a> FileLoop<'a> {
    pub fn new(site: Site<'a>, stores: [&Store; 2], blocks: Copies, direct: bool) -> Result<Self> {
        let [src, dst] = stores.map(|store| store.scratch().map(|file| file.reopen(direct)));
        let largest = blocks.sizes.iter().copied().max().unwrap_or(1);
        let buffer = Store::new(site, KVLIFT_STORAGE_SYSTEM, largest as u64)?;
        Ok(Self { files: [src.transpose()?, dst.transpose()?], blocks, buffer })
    }

    /// # Safety
    /// At an end that is no file, the blocks are in live host memory that nothing else uses.
    pub unsafe fn run(&self) -> Result<()> {
        for (from, to, size) in self.blocks.iter() {
            let address = match &self.files {
                [None, _] => from,
                [_, None] => to,
                _ => self.buffer.base,
            };
            // SAFETY: it is our buffer, which holds any block, or a range that the caller vouches for.
            let bytes = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) };
            if let Some(file) = &self.files[0] {
                file.read_exact_at(bytes, from).context("the loop's pread")?;
            }
            if let Some(file) = &self.files[1] {
                file.write_all_at(bytes, to).context("the loop's pwrite")?;
            }
        }
        Ok(())
    }
}
