//! The buffers that the routes between memories and the studies share, since they are slow to make.

use crate::bench::buffer::{Buffer, Environment};
use crate::bench::job::POOL_PER_JOB;
use crate::bench::reference::Reference;
use crate::ends::End;
use anyhow::Result;
use std::cell::RefCell;
use std::rc::Rc;

/// A source and a destination in each storage, each made when it is first needed.
pub struct SharedBuffers<'a> {
    pub environment: Environment<'a>,
    pub reference: &'a Reference,
    made: RefCell<Vec<Made>>,
}

struct Made {
    storage: i32,
    end: End,
    buffer: Rc<Buffer>,
}

impl<'a> SharedBuffers<'a> {
    pub fn new(environment: Environment<'a>, reference: &'a Reference) -> Self {
        Self { environment, reference, made: RefCell::default() }
    }

    /// Room for the pool of a job of up to `job_bytes`. It replaces a buffer of another size, since
    /// a check reads all of a destination.
    pub fn get(&self, storage: i32, end: End, job_bytes: u64) -> Result<Rc<Buffer>> {
        let size = POOL_PER_JOB * job_bytes;
        let is_its_kind = |made: &Made| made.storage == storage && made.end == end;
        let mut made = self.made.borrow_mut();
        made.retain(|made| !is_its_kind(made) || made.buffer.size == size);
        if let Some(made) = made.iter().find(|made| is_its_kind(made)) {
            return Ok(made.buffer.clone());
        }
        let buffer = Rc::new(self.reference.buffer_in(self.environment, storage, end, size)?);
        made.push(Made { storage, end, buffer: buffer.clone() });
        Ok(buffer)
    }

    /// For after a failure, which may have changed a source.
    pub fn forget(&self) {
        self.made.take();
    }
}
