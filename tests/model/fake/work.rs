//! What tracks and streams do with a chunk, which here is one word of a single block. It is copied
//! from its source to a slot and on to its destination, and a hash is the list of the words seen.
#![allow(dead_code)]

use super::absent::{Direction, PoolFile};
use super::cuda::Stream;
use super::memory::{read, write};
use crate::error::{Error, Result};
use crate::sys::priority::Priority;
use crate::sys::workers::Workers;
use crate::transfer::request::{Harm, Holds, Request};
use crate::transfer::timeline::Queue;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub const PEER_CHUNK: u64 = 4;
pub type GpuMethod = ();
pub type Crossing = ();
pub type Hashing = ();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Link {
    HostToDevice,
    DeviceToHost,
}

pub enum End {
    Src,
    Dst,
}

pub struct Chunks(pub usize);

pub struct Chunk {
    index: usize,
    pub entries: Range<usize>,
    pub begins: bool,
    pub ends: bool,
}

impl Chunks {
    pub fn count(&self) -> usize {
        self.0
    }
    pub fn get(&self, index: usize) -> Chunk {
        Chunk { index, entries: 0..1, begins: index == 0, ends: index + 1 == self.0 }
    }
}

impl Chunk {
    pub fn bytes(&self) -> u64 {
        4
    }
    pub fn end(&self, _: End) -> Contents {
        unreachable!("only files ask")
    }
    pub fn contents(&self, _: &Contents) -> Contents {
        unreachable!("only files ask")
    }
}

pub struct Recipe {
    pub src: u64,
    pub dst: u64,
    pub link: Option<Link>,
    pub staged: bool,
    pub hashed: bool,
    /// The chunk whose legs on the host fail.
    pub failing: Option<usize>,
}

pub struct Legs {
    pub gpu: Vec<(Link, Strided)>,
    pub host: Vec<HostLeg>,
    pub contents: Option<Contents>,
}

pub enum HostLeg {
    Copy(Option<Strided>),
    Io(PoolFile, Direction, Vec<Strided>),
    Exchange(Crossing),
}

impl Recipe {
    pub fn legs(&self, chunk: &Chunk, slot: u64) -> Legs {
        let [src, dst] = [self.src, self.dst].map(|base| base + 4 * chunk.index as u64);
        let (mut copies, last_on_host) = match self.link {
            Some(Link::HostToDevice) if self.staged => {
                (vec![Strided(src, slot), Strided(slot, dst)], slot)
            }
            Some(Link::HostToDevice) => (vec![Strided(src, dst)], src),
            _ if self.staged => (vec![Strided(src, slot), Strided(slot, dst)], slot),
            _ => (vec![Strided(src, dst)], dst),
        };
        let gpu = self.link.map(|link| {
            (link, copies.remove(if link == Link::DeviceToHost { 0 } else { copies.len() - 1 }))
        });
        let works = self.failing != Some(chunk.index);
        Legs {
            gpu: Vec::from_iter(gpu),
            host: copies.into_iter().map(|copy| HostLeg::Copy(works.then_some(copy))).collect(),
            contents: self.hashed.then_some(Contents(last_on_host)),
        }
    }
}

/// From where, and to where.
#[derive(Clone, Copy)]
pub struct Strided(u64, u64);

impl Strided {
    fn run(self) {
        write(self.1, read(self.0));
    }
    pub fn for_each_run(&self, _: impl FnMut(u64, u64, u64)) {}
}

pub unsafe fn zero(range: Range<u64>) {
    range.step_by(4).for_each(|address| write(address, 0));
}

pub struct HostJob(Option<Strided>);

impl HostJob {
    pub unsafe fn new(copy: Option<Strided>) -> Self {
        Self(copy)
    }
    pub fn spawn(
        self,
        workers: &Workers,
        priority: Priority,
        _: Option<Arc<Request>>,
        done: impl FnOnce(Result<()>) + Send + 'static,
    ) {
        workers.call(priority, move || {
            done(self.0.map(Strided::run).ok_or(Error::Internal("a leg failed".into())))
        });
    }
}

#[derive(Default)]
pub struct Gpu {
    pub hasher: Feeder,
}

pub struct GpuJob<'a> {
    pub plan: &'a Strided,
    pub link: Link,
    pub method: Method,
    pub seams: [&'a [u64]; 2],
    pub may_allocate: bool,
}

#[derive(Clone, Copy)]
pub struct Method;

impl Method {
    pub fn choose(_: &Strided, _: Link, (): GpuMethod, _: bool) -> Self {
        Self
    }
}

impl Gpu {
    pub fn abilities(&self, _: Option<Stream>) -> bool {
        true
    }
    pub unsafe fn enqueue(&self, queue: &Queue, job: &GpuJob, _: &mut Holds) -> Result<()> {
        let copy = *job.plan;
        queue.current.launch(move || copy.run())
    }
}

pub struct Contents(u64);

impl Contents {
    pub fn for_each_range(&self, _entry: usize, mut add: impl FnMut(u64, u64)) {
        add(self.0, 4);
    }
}

#[derive(Default)]
pub struct Partial(Vec<u32>);

impl Partial {
    pub fn digest(&self) -> Vec<u32> {
        self.0.clone()
    }
}

#[derive(Default)]
pub struct Feeder {}

impl Feeder {
    pub unsafe fn feed(&mut self, hash: &mut Partial, each: impl FnOnce(&mut dyn FnMut(u64, u64))) {
        each(&mut |address, _| hash.0.push(read(address)));
    }
    pub unsafe fn enqueue(&self, _: &Queue, _: &Hashing, _: Range<usize>) -> Result<()> {
        unreachable!("no check hashes on the GPU")
    }
}

#[derive(Default)]
pub struct Ledger {
    pub digests: [Vec<u32>; 1],
    /// Gets the digest as the request ends.
    pub receiver: Arc<Mutex<Vec<u32>>>,
    pub error: Option<Error>,
}

impl Ledger {
    pub fn lose(&mut self, _: impl Iterator, error: Error) {
        self.lose_all(error);
    }
    pub fn lose_all(&mut self, error: Error) {
        self.error = Some(error);
    }
    pub fn unsettle(&mut self, _: Range<usize>, _: Weak<()>) {}
    pub fn take_notification(&mut self) -> Option<()> {
        None
    }
    pub fn close(&mut self) -> (Result<()>, Harm) {
        self.receiver.lock().clone_from(&self.digests[0]);
        (self.error.take().map_or(Ok(()), Err), Harm::default())
    }
}
