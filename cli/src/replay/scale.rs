//! Fits a replay to the machine: the size of a block, and how many each tier holds.

use super::arguments::Arguments;
use crate::machine::Machine;
use crate::model::Geometry;
use crate::scratch::Folder;
use anyhow::{Result, ensure};
use kvlift::ffi::{KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_SYSTEM};
use kvlift_cli::trace::IdSize;
use serde::Serialize;

/// Enough blocks in the secondary tier for a real trace to find some of them again.
const WANTED_SECONDARY_BLOCKS: u64 = 8192;
const USUAL_PAGE_SIZES: [u32; 5] = [16, 8, 4, 2, 1];
/// Random blocks from which new ones are put together.
pub const RANDOM_BLOCKS: u32 = 16;
/// Each block on disk starts on a multiple of this, so that direct I/O is possible for any block size.
pub const DISK_ALIGNMENT: u32 = 4096;

/// The kinds of memory of the first two tiers. The secondary is always host memory.
#[derive(Clone, Copy)]
pub struct Storages {
    pub primary: i32,
    pub secondary: i32,
}

impl Storages {
    pub fn of(machine: &Machine) -> Self {
        match machine.gpu {
            Ok(_) => Self { primary: KVLIFT_STORAGE_DEVICE, secondary: KVLIFT_STORAGE_PINNED },
            Err(_) => Self { primary: KVLIFT_STORAGE_SYSTEM, secondary: KVLIFT_STORAGE_SYSTEM },
        }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Scale {
    pub tokens_per_id: u32,
    /// None if the trace leaves it open.
    pub trace_tokens_per_id: Option<u32>,
    pub block_bytes: u64,
    pub primary_blocks: u32,
    pub secondary_blocks: u32,
    /// 0 with no disk tier.
    pub disk_blocks: u32,
}

impl Scale {
    pub fn choose(
        arguments: &Arguments,
        model: &Geometry,
        id_size: &IdSize,
        machine: &Machine,
        folder: Option<&Folder>,
        distinct_ids: usize,
    ) -> Result<Self> {
        let host = machine.available_bytes;
        let usual_primary = match &machine.gpu {
            Ok(gpu) => (gpu.free_bytes / 4).min(2 << 30),
            Err(_) => (host / 16).min(512 << 20),
        };
        let usual_secondary = (host / 4).min(if machine.gpu.is_ok() { 32 << 30 } else { 4 << 30 });
        let primary = arguments.primary_size.unwrap_or(usual_primary);
        let secondary = arguments.secondary_size.unwrap_or(usual_secondary);
        let bytes_of = |tokens: u32| u64::from(tokens) * model.bytes_per_token;
        let whole = id_size.tokens.unwrap_or(u32::MAX);
        let fitting = USUAL_PAGE_SIZES
            .into_iter()
            .filter(|tokens| *tokens <= whole)
            .find(|tokens| secondary / bytes_of(*tokens) >= WANTED_SECONDARY_BLOCKS);
        let tokens_per_id = arguments.tokens_per_id.or(fitting).unwrap_or(1);
        ensure!(
            tokens_per_id <= whole,
            "--tokens-per-id is {tokens_per_id}, but an id stands for {whole} tokens ({})",
            id_size.basis
        );
        let block_bytes = bytes_of(tokens_per_id);

        // Slots that could never be filled are left out. A step needs two lower slots for each block.
        let most = (2 * distinct_ids as u64).min(u32::MAX.into());
        let blocks = |flag: &str, bytes: u64, least: u64, slot_bytes: u64| {
            let needed = least * slot_bytes;
            ensure!(
                bytes >= needed,
                "{flag} is {bytes} bytes, but must be at least {needed} for blocks of {block_bytes}: \
                 raise it, or lower --tokens-per-id"
            );
            Ok((bytes / slot_bytes).min(most) as u32)
        };
        let disk_blocks = |folder: &Folder| {
            let usual = (folder.free_bytes / 4).min(64 << 30).min(folder.largest_file);
            let bytes = arguments.disk_size.unwrap_or(usual);
            folder.check_fits(&[bytes], "--disk-size is")?;
            blocks("--disk-size", bytes, 2, Self::disk_slot_bytes(block_bytes))
        };
        let scale = Self {
            tokens_per_id,
            trace_tokens_per_id: id_size.tokens,
            block_bytes,
            primary_blocks: blocks("--primary-size", primary, 1, block_bytes)?,
            secondary_blocks: blocks("--secondary-size", secondary, 2, block_bytes)?,
            disk_blocks: match folder {
                Some(folder) => disk_blocks(folder)?,
                None => 0,
            },
        };
        let primary_on_host = if machine.gpu.is_ok() { 0 } else { scale.primary_blocks };
        let on_host = u64::from(scale.secondary_blocks)
            + u64::from(primary_on_host)
            + u64::from(2 * RANDOM_BLOCKS);
        machine.check_host_fits(
            on_host.saturating_mul(block_bytes),
            "the tiers' sizes and --tokens-per-id",
        )?;
        Ok(scale)
    }

    /// The blocks in each tier below the primary.
    pub fn lower_blocks(&self) -> Vec<u32> {
        [self.secondary_blocks, self.disk_blocks].into_iter().filter(|blocks| *blocks > 0).collect()
    }

    pub fn disk_slot_bytes(block_bytes: u64) -> u64 {
        block_bytes.next_multiple_of(DISK_ALIGNMENT.into())
    }

    pub fn disk_bytes(&self) -> u64 {
        u64::from(self.disk_blocks) * Self::disk_slot_bytes(self.block_bytes)
    }
}
