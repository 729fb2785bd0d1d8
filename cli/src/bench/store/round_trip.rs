//! Moves a job out of a runtime's pool and back into another, through a store or through a plain pool.
//!
//! The store is full, so each put evicts as many entries as it adds. Its slots are reused in a random
//! order, like the plain pool's blocks.

use super::full_store::FullStore;
use super::inputs::{Medium, StoreInputs};
use crate::api::{NO_LEASE, Pool, Request, StoreSettings};
use crate::baseline::{Copies, Stream};
use crate::bench::buffer::Buffer;
use crate::bench::gpu::studies::call_times::CallTimes;
use crate::bench::gpu::{BoundJob, MemoryBench};
use crate::bench::job::{Conversion, Job, POOL_PER_JOB, PoolKind};
use crate::bench::route::Route;
use crate::bench::timing::sample_within;
use crate::ends::{End, Ends};
use crate::model::Model;
use crate::scratch::{Folder, store_bytes};
use crate::temporary::unnamed_store;
use anyhow::{Context, Result};
use kvlift::ffi::*;
use serde::Serialize;
use std::cell::RefCell;
use std::ptr::null_mut;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A way stops repeating once it has taken this long.
const MEMORY_WAY_LIMIT: Duration = Duration::from_millis(400);
/// A disk is slower, and its rate varies by a tenth from one run to the next.
const DISK_WAY_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Means {
    Store,
    /// Only for sources that have a real model's values.
    PackedStore,
    Transfer,
    /// Transfers that take digests on the way out, and check them on the way back.
    BlockDigests,
    /// The same for each layer, with the bytes hashed as delivered on the way back: a store's hashing.
    LayerDigests,
    /// One `cuMemcpyAsync`.
    Contiguous,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Order {
    #[serde(rename = "whole")]
    Whole,
    #[serde(rename = "by layer")]
    ByLayer,
}

/// The way out, or the way back.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Put,
    Get,
}

pub type Way = (Means, Order);
pub const ORDERS: [Order; 2] = [Order::Whole, Order::ByLayer];
pub const CALLS: [Call; 2] = [Call::Put, Call::Get];

/// Where the blocks go.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// Otherwise the runtime's pools are in system memory.
    pub is_on_gpu: bool,
    pub medium: Medium,
    pub folder: &'a Folder,
    /// What the buffers are made for. A job has at most so many bytes.
    pub most_bytes: u64,
}

impl Setup<'_> {
    /// The files in the medium's folder: the store, and the plain pool unless that is pinned memory.
    pub fn file_sizes(is_on_gpu: bool, medium: Medium, most_bytes: u64) -> Vec<u64> {
        let pool = POOL_PER_JOB * most_bytes;
        let store = store_bytes(pool);
        if is_on_gpu && medium == Medium::Memory { vec![store] } else { vec![store, pool] }
    }
}

pub struct RoundTrip<'a> {
    inputs: &'a StoreInputs<'a>,
    bench: &'a MemoryBench<'a>,
    /// From one runtime's pool straight to the other, which is what a round trip comes to.
    pub bound: &'a BoundJob<'a>,
    stream: Option<&'a Stream>,
    way_time_limit: Duration,
    /// The unpacked one, and perhaps the packed one.
    stores: Vec<FullStore>,
    pool: Pool,
    pool_buffer: Rc<Buffer>,
    /// They rotate with each transfer out, so that no earlier one can stand in for it.
    pool_ids: RefCell<Vec<u32>>,
    /// Those of the last transfer out.
    digests: RefCell<Vec<kvlift_digest>>,
}

/// The median times of some ways.
pub struct Medians(Vec<(Way, [CallTimes; 2])>);

impl Medians {
    pub fn of(&self, way: Way, call: Call) -> CallTimes {
        self.0.iter().find(|it| it.0 == way).expect("the way was timed").1[call as usize]
    }
}

impl RoundTrip<'_> {
    /// Lends `measure` the round trip of `bytes` of the model's blocks.
    pub fn with<T>(
        inputs: &StoreInputs,
        setup: Setup,
        model: Model,
        bytes: u64,
        measure: impl FnOnce(&RoundTrip) -> Result<T>,
    ) -> Result<T> {
        let StoreInputs { buffers, arguments, .. } = *inputs;
        let (environment, context) = (buffers.environment, inputs.context());
        let mut job = Job::of_model(bytes, model, Conversion::None, arguments.consecutive_cache)?;
        job.is_bf16 = buffers.reference.has_cache();
        let route = if setup.is_on_gpu { Route::DeviceToDevice } else { Route::SystemToSystem };
        let bench = MemoryBench::new(route, buffers, arguments, setup.most_bytes)?;
        let bound = bench.bind(&job, Ends::from_fn(|_| PoolKind::Runtime))?;

        let capacity_bytes = POOL_PER_JOB * job.bytes();
        let pool_buffer = match (setup.medium, setup.is_on_gpu) {
            (Medium::Disk, _) => {
                Buffer::new(environment, KVLIFT_STORAGE_FILE, capacity_bytes)?.into()
            }
            (Medium::Memory, false) => Buffer::mapped(setup.folder, capacity_bytes)?.into(),
            (Medium::Memory, true) => {
                buffers.get(KVLIFT_STORAGE_PINNED, End::Dst, setup.most_bytes)?
            }
        };
        let settings = StoreSettings {
            medium: setup.medium as i32,
            name: model.name,
            layout: &job.layout(PoolKind::Runtime)?.layout,
            capacity_bytes,
            below: None,
            lease_ns: NO_LEASE,
            packs: false,
        };
        let mut trip = RoundTrip {
            inputs,
            bench: &bench,
            bound: &bound,
            stream: environment.driver.filter(|_| setup.is_on_gpu).map(|driver| &driver.stream),
            way_time_limit: match setup.medium {
                Medium::Memory => MEMORY_WAY_LIMIT,
                Medium::Disk => DISK_WAY_LIMIT,
            },
            stores: Vec::new(),
            // SAFETY: the two are dropped together, and the pool first.
            pool: unsafe { job.pool(context, PoolKind::Cache, &pool_buffer) }?,
            pool_buffer,
            pool_ids: job.ids(PoolKind::Cache).to_vec().into(),
            digests: vec![kvlift_digest::default(); (job.blocks * job.layers) as usize].into(),
        };
        for packs in [false].into_iter().chain(job.is_bf16.then_some(true)) {
            let store = unnamed_store(context, setup.folder, StoreSettings { packs, ..settings })?;
            let put = |full: &FullStore| trip.by_store(full, Order::Whole, Call::Put);
            let full = FullStore::new(store, arguments.consecutive_cache, put)
                .context("filling the store")?;
            trip.stores.push(full);
        }
        measure(&trip)
    }

    /// How many more entries the packed store holds, in the same bytes.
    pub fn entries_ratio(&self) -> Result<f64> {
        Ok(self.store(Means::PackedStore).capacity()? as f64
            / self.store(Means::Store).capacity()? as f64)
    }

    fn store(&self, means: Means) -> &FullStore {
        &self.stores[usize::from(means == Means::PackedStore)]
    }

    /// Makes one call, and waits for its request. A get follows a put of the same means.
    pub fn run(&self, way: Way, call: Call) -> Result<CallTimes> {
        let times = match way.0 {
            Means::Store | Means::PackedStore => self.by_store(self.store(way.0), way.1, call),
            Means::Contiguous => self.by_contiguous_copy(call),
            _ => self.by_transfer(way, call),
        };
        times.with_context(|| format!("{call:?} by {way:?}"))
    }

    /// `round_trip` must bring every block to the second pool, and change nothing else there.
    pub fn check(&self, way: Way, round_trip: impl FnOnce() -> Result<()>) -> Result<()> {
        let BoundJob { copies, contiguous, .. } = self.bound;
        let expected = if way.0 == Means::Contiguous { contiguous } else { copies };
        self.bench.check(&format!("a round trip by {way:?}"), expected, round_trip)
    }

    /// Each way is checked, and then they take turns.
    pub fn time(&self, ways: &[Way]) -> Result<Medians> {
        let both = |way: &Way| Ok([self.run(*way, Call::Put)?, self.run(*way, Call::Get)?]);
        for way in ways {
            self.check(*way, || both(way).map(drop))?;
        }
        let samples =
            sample_within(ways, self.inputs.arguments.repeats, self.way_time_limit, both)?;
        let medians = samples.iter().map(|samples| {
            CALLS.map(|call| {
                CallTimes::median(&Vec::from_iter(samples.iter().map(|it| it[call as usize])))
            })
        });
        Ok(Medians(ways.iter().copied().zip(medians).collect()))
    }

    fn by_store(&self, full: &FullStore, order: Order, call: Call) -> Result<CallTimes> {
        let (Ends { src, dst }, store) = (self.bound.blocks(), &full.store);
        // SAFETY: `submit` gives valid options, and waits for the request.
        unsafe {
            match call {
                Call::Get => {
                    self.submit(order, |it| store.start_get(&full.keys.borrow(), dst, &it))
                }
                Call::Put => full.next_put(self.bound.job.blocks, |keys| {
                    self.submit(order, |it| store.start_put(keys, src, &it))
                }),
            }
        }
    }

    fn by_transfer(&self, (means, order): Way, call: Call) -> Result<CallTimes> {
        let Ends { src, dst } = self.bound.blocks();
        let mut ids = self.pool_ids.borrow_mut();
        let mut digests = self.digests.borrow_mut();
        let digests = if means == Means::Transfer { null_mut() } else { digests.as_mut_ptr() };
        let (flags, digests_out, expected_digests) = match (call, means) {
            (Call::Put, Means::LayerDigests) => (KVLIFT_FLAG_LAYER_DIGESTS, digests, null_mut()),
            (Call::Put, _) => (0, digests, null_mut()),
            (Call::Get, Means::LayerDigests) => {
                (KVLIFT_FLAG_LAYER_DIGESTS | KVLIFT_FLAG_HASH_DESTINATION, null_mut(), digests)
            }
            (Call::Get, _) => (0, null_mut(), digests),
        };
        let (from, to) = match call {
            Call::Put => {
                ids.rotate_left(1);
                (src, self.pool.blocks(&ids))
            }
            Call::Get => (self.pool.blocks(&ids), dst),
        };
        self.submit(order, |common| {
            let flags = common.flags | flags;
            let options =
                kvlift_transfer_options { flags, digests_out, expected_digests, ..common };
            // SAFETY: there is a digest for each layer of each block, and `submit` waits for the request.
            unsafe { from.start_to(to, &options) }
        })
    }

    fn by_contiguous_copy(&self, call: Call) -> Result<CallTimes> {
        let stream = self.stream.expect("it is a baseline for the GPU");
        assert!(!self.pool_buffer.is_file(), "it is a baseline for memory");
        let (Ends { src, dst }, middle) = (self.bound.bases, self.pool_buffer.base);
        let (from, to) = if let Call::Put = call { (src, middle) } else { (middle, dst) };
        let copy = Copies::one(from, to, self.bound.job.bytes());
        // SAFETY: each buffer is larger than the job, and `measure` waits for the stream.
        CallTimes::measure(stream, |stream| unsafe { stream.copy_each(&copy) })
    }

    /// Times `start`, and its request until that has ended.
    fn submit(
        &self,
        order: Order,
        start: impl FnOnce(kvlift_transfer_options) -> Result<Request>,
    ) -> Result<CallTimes> {
        let flags = match (order, self.stream) {
            (Order::Whole, None) => 0,
            (Order::Whole, Some(_)) => KVLIFT_FLAG_STREAM,
            (Order::ByLayer, None) => KVLIFT_FLAG_BY_LAYER,
            (Order::ByLayer, Some(_)) => KVLIFT_FLAG_BY_LAYER | KVLIFT_FLAG_START_AFTER,
        };
        let stream = self.stream.map_or(null_mut(), Stream::handle);
        let preferences = &self.inputs.arguments.preferences();
        let began = Instant::now();
        let request =
            start(kvlift_transfer_options { flags, stream, preferences, ..Default::default() })?;
        let submitted = began.elapsed();
        let result = request.wait();
        let times = CallTimes { submitted, ended: began.elapsed() };
        result.and(self.stream.map_or(Ok(()), Stream::synchronize)).map(|()| times)
    }
}
