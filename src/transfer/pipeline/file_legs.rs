//! Hands a chunk's reads or writes to the file engine that the route chose.

use crate::error::Result;
use crate::memory::PoolFile;
use crate::sys::disk::{Batch, Direction, Disk, Engine, Failure};
use crate::sys::priority::Priority;
use crate::transfer::plan::Strided;
use crate::transfer::route::FileEngine;
use crate::transfer::{Options, Request, Resources};
use std::sync::Arc;

pub struct FileLegs {
    disk: Arc<Disk>,
    engine: Engine,
    priority: Priority,
    /// The blocks are compared with expected digests.
    is_verified: bool,
}

impl FileLegs {
    pub fn new(
        resources: &Resources,
        engine: FileEngine,
        options: Options,
        is_verified: bool,
    ) -> Result<Self> {
        let engine = match engine {
            FileEngine::Ring => Engine::Ring,
            FileEngine::Threads => Engine::Threads,
            FileEngine::Nixl => {
                let posix = resources.posix(options.preferences);
                Engine::Nixl(posix.expect("the route follows the survey").clone())
            }
        };
        Ok(Self {
            disk: resources.disk()?.clone(),
            engine,
            priority: options.priority,
            is_verified,
        })
    }

    /// What has not started when `request` is cancelled fails.
    pub fn batch(
        &self,
        file: PoolFile,
        direction: Direction,
        copies: &[Strided],
        request: Arc<Request>,
    ) -> Batch {
        let mut batch = Batch::new(file, direction, self.priority, move || request.is_cancelled());
        batch.is_verified = self.is_verified;
        for copy in copies {
            copy.for_each_run(|from, to, size| match direction {
                Direction::Read => batch.push(from, to, size),
                Direction::Write => batch.push(to, from, size),
            });
        }
        batch
    }

    /// # Safety
    /// As `Disk::spawn`.
    pub unsafe fn start(&self, batch: Batch, done: impl FnOnce(Option<Failure>) + Send + 'static) {
        // SAFETY: the caller's contract is this call's.
        unsafe { self.disk.spawn(batch, &self.engine, done) }
    }
}
