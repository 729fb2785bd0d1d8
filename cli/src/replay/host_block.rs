//! Direct access to a block in host memory.

use crate::api::Pool;
use anyhow::Result;

/// Lends `change` one block of a contiguous host pool that has no transfer in flight.
pub fn with_host_block(pool: &Pool, id: u32, change: impl FnOnce(&mut [u8])) -> Result<()> {
    let view = pool.block(id)?;
    // SAFETY: callers pass host pools only, and every transfer has ended when its call returns.
    change(unsafe { std::slice::from_raw_parts_mut(view.address.cast(), view.size) });
    Ok(())
}
