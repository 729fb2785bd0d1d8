//! Stands in for `agent` in a build without NIXL, where no agent can exist.

use super::memory::{Device, Registered};
use crate::baseline::copies::Copies;
use crate::ends::{End, Ends};
use anyhow::{Result, bail};

pub enum RawAgent {}

impl RawAgent {
    pub unsafe fn start(_: &Registered, _: &str, _: bool) -> Result<Self> {
        bail!("this kvlift was built without it")
    }
    pub fn metadata(&self) -> Result<Vec<u8>> {
        match *self {}
    }
    pub fn connect(&self, _: &[u8]) -> Result<String> {
        match *self {}
    }
    pub unsafe fn request(
        &self,
        _: &Copies,
        _: Ends<Device>,
        _: &str,
        _: End,
    ) -> Result<fn() -> Result<()>> {
        match *self {}
    }
}
