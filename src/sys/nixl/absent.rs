//! The types of a build without NIXL. None has a value, so no method can be called.

use super::types::{Backend, Run, Space};
use crate::error::{Result, bail};
use crate::sys::file::Direction;
use std::convert::Infallible;
use std::ops::Range;
use std::path::Path;

#[derive(Clone, Copy)]
pub struct Library(Infallible);
pub struct Agent(Infallible);
pub struct Registration(#[allow(dead_code)] Infallible);
pub struct PendingIo(Infallible);

pub fn has_stopped() -> bool {
    false
}

impl Library {
    pub fn load(_: Option<&Path>) -> Result<Self> {
        bail!(NixlUnavailable, "this kvlift was built without it: rebuild with -DKVLIFT_NIXL=ON")
    }
}

impl Agent {
    pub fn start(library: Library, _: Backend) -> Result<Self> {
        match library.0 {}
    }
    pub fn name(&self) -> &str {
        match self.0 {}
    }
    pub fn register(&self, _: Space, _: Range<u64>) -> Result<Registration> {
        match self.0 {}
    }
    pub fn describe(&self, _: Option<(Space, Range<u64>)>) -> Result<Vec<u8>> {
        match self.0 {}
    }
    pub fn listeners(&self) -> &[std::net::SocketAddr] {
        match self.0 {}
    }
    pub fn connect(&self, _: &str, _: &[u8]) -> Result<()> {
        match self.0 {}
    }
    pub fn learn(&self, _: &str, _: &[u8]) -> Result<()> {
        match self.0 {}
    }
    pub fn forget(&self, _: &str) {
        match self.0 {}
    }
    pub unsafe fn post(&self, _: Direction, _: &[Run], _: &str) -> Result<PendingIo> {
        match self.0 {}
    }
    pub fn send(&self, _: &str, _: &[u8]) -> Result<()> {
        match self.0 {}
    }
    pub fn receive(&self) -> Result<Vec<(String, Vec<u8>)>> {
        match self.0 {}
    }
}

impl PendingIo {
    pub fn has_ended(&self) -> Result<bool> {
        match self.0 {}
    }
}
