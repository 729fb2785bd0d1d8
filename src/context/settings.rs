//! The defaults and limits of a context's options.

use crate::error::{Result, bail};
use crate::transfer::Settings;
use std::ops::RangeInclusive;
use std::thread;

/// More threads than this add little to a copy, and are taken from the server.
const DEFAULT_HOST_THREADS: u32 = 8;
const DEFAULT_STAGING_LANES: u32 = 8;
const DEFAULT_SLOT_BYTES: u64 = 16 << 20;
const SLOT_ALIGNMENT: u64 = 4096;

/// Gives each setting of 0 its default, and checks the others against their limits.
pub fn resolve(asked: Settings) -> Result<Settings> {
    let cores = thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let default_threads = cores.min(DEFAULT_HOST_THREADS);
    let host_threads = setting("host_threads", asked.host_threads, default_threads, 1..=256)?;
    let staging_lanes =
        setting("staging_lanes", asked.staging_lanes, DEFAULT_STAGING_LANES, 1..=64)?;
    let slot_bytes = setting(
        "staging_slot_bytes",
        asked.staging_slot_bytes,
        DEFAULT_SLOT_BYTES,
        SLOT_ALIGNMENT..=1 << 30,
    )?;
    if !slot_bytes.is_multiple_of(SLOT_ALIGNMENT) {
        bail!(
            InvalidArgument,
            "options.staging_slot_bytes is {slot_bytes}, but must be a multiple of {SLOT_ALIGNMENT}"
        );
    }
    Ok(Settings {
        device: asked.device,
        host_threads,
        staging_lanes,
        staging_slot_bytes: slot_bytes,
    })
}

fn setting<T>(name: &str, asked: T, default: T, allowed: RangeInclusive<T>) -> Result<T>
where
    T: Copy + Default + PartialOrd + std::fmt::Display,
{
    if asked == T::default() {
        return Ok(default);
    }
    if !allowed.contains(&asked) {
        let (least, most) = allowed.into_inner();
        bail!(
            InvalidArgument,
            "options.{name} is {asked}, but must be {least} to {most}, or 0 for the default"
        );
    }
    Ok(asked)
}
