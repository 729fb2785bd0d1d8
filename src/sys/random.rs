//! Random numbers from the kernel.

use crate::error::{Error, Result};

pub fn number() -> Result<u128> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::System(format!("could not get random bytes: {error}")))?;
    Ok(u128::from_le_bytes(bytes))
}
