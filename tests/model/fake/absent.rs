//! Files and peers, which `track.rs` names but no check uses. This only has to compile.
#![allow(dead_code)]

use crate::error::{Error, Result};
use crate::transfer::pipeline::slots::Staging;
use crate::transfer::request::Request;
use std::ops::Range;
use std::sync::Weak;

pub struct PoolFile;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Read,
    Write,
}

pub struct Batch;
pub struct FileLegs;

pub struct Failure {
    pub ranges: Vec<Range<u64>>,
    pub error: Error,
}

impl FileLegs {
    pub fn batch<C, R>(&self, _: PoolFile, _: Direction, _: &[C], _: R) -> Batch {
        Batch
    }
    pub unsafe fn start(&self, _: Batch, _: impl FnOnce(Option<Failure>)) {}
}

pub mod signals {
    pub fn blocked<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
}

pub mod remote {
    pub struct Failure {
        pub error: super::Error,
        pub unsettled: super::Weak<()>,
    }
}

pub struct PeerLegs {
    pub remote: RemoteEnd,
    pub staging: Staging,
    pub nixl_calls_cuda: bool,
}

pub struct RemoteEnd {
    pub pool: RemotePool,
}

pub struct RemotePool {
    pub session: Session,
}

pub struct Session {
    pub agent: String,
}

impl Session {
    pub fn check(&self) -> Result<()> {
        Ok(())
    }
}

impl PeerLegs {
    pub fn notify(&self, (): (), _: impl FnOnce(Result<()>)) {}
    pub unsafe fn cross<C>(
        &self,
        _: C,
        _: Range<u64>,
        _: &Request,
        _: impl FnOnce(Result<(), remote::Failure>),
    ) {
    }
}
