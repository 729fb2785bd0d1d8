//! The third tier's pool, in a file that has no name.

use super::scale::{DISK_ALIGNMENT, Scale};
use crate::api::{Context, Pool};
use crate::model::{Geometry, Placement};
use crate::scratch::{Folder, Scratch};
use anyhow::Result;

pub struct Disk {
    pub pool: Pool,
    scratch: Scratch,
    scale: Scale,
}

impl Disk {
    pub fn new(
        context: &Context,
        folder: &Folder,
        model: &Geometry,
        scale: &Scale,
    ) -> Result<Self> {
        let placement = Placement::ByBlock { alignment: DISK_ALIGNMENT };
        let layout = model.layout(placement, scale.disk_blocks, scale.tokens_per_id)?;
        let scratch = folder.create(scale.disk_bytes())?;
        let memory = context.register_file(&scratch.file, 0, scale.disk_bytes())?;
        Ok(Self { pool: Pool::new(&layout, &[memory])?, scratch, scale: *scale })
    }

    /// Changes a block in the file directly, without kvlift.
    pub fn change_block(&self, slot: u32, change: impl FnOnce(&mut [u8])) -> Result<()> {
        let offset = u64::from(slot) * Scale::disk_slot_bytes(self.scale.block_bytes);
        let mut bytes = vec![0; self.scale.block_bytes as usize];
        self.scratch.read(offset, &mut bytes)?;
        change(&mut bytes);
        self.scratch.write(offset, &bytes)
    }
}
