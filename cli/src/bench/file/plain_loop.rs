//! The plain way to use a file: one `pread`, one `pwrite` or both for each block, on one thread.

use crate::baseline::Copies;
use crate::bench::buffer::{Buffer, Environment};
use crate::ends::Ends;
use anyhow::{Context, Result};
use kvlift::ffi::KVLIFT_STORAGE_SYSTEM;
use std::fs::File;
use std::os::unix::fs::FileExt;

pub struct PlainLoop {
    /// `None` for the end that is in host memory, if one is.
    files: Ends<Option<File>>,
    blocks: Copies,
    /// Holds a block between two files. It starts on a page, as direct I/O needs.
    staging: Buffer,
}

impl PlainLoop {
    pub fn new(
        environment: Environment,
        buffers: Ends<&Buffer>,
        blocks: Copies,
        direct_io: bool,
    ) -> Result<Self> {
        let files = Ends::try_from_fn(|end| {
            buffers[end].scratch().map(|file| file.reopen(direct_io)).transpose()
        })?;
        let largest = blocks.sizes.iter().copied().max().unwrap_or(1);
        let staging = Buffer::new(environment, KVLIFT_STORAGE_SYSTEM, largest as u64)?;
        Ok(Self { files, blocks, staging })
    }

    /// # Safety
    /// At an end that is no file, the blocks are in live host memory that nothing else uses.
    pub unsafe fn run(&self) -> Result<()> {
        for block in self.blocks.iter() {
            let address = match &self.files {
                Ends { src: None, .. } => block.from,
                Ends { dst: None, .. } => block.to,
                _ => self.staging.base,
            };
            // SAFETY: it is our buffer, which holds any block, or a range that the caller vouches for.
            let bytes = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, block.size) };
            if let Some(file) = &self.files.src {
                file.read_exact_at(bytes, block.from).context("the loop's pread")?;
            }
            if let Some(file) = &self.files.dst {
                file.write_all_at(bytes, block.to).context("the loop's pwrite")?;
            }
        }
        Ok(())
    }
}
