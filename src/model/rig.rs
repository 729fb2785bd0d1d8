//! Starts pipelines that move one small block, cut into a few chunks, and checks their bytes.

use super::driver::Driver;
use super::harness::{Count, any};
use crate::error::Result;
use crate::layout::{Dimensions, Dtype, Layout, Plane, PlaneShape};
use crate::memory::{self, Pool, PoolRegistry, Storage};
use crate::sys::cuda::Stream;
use crate::transfer::pipeline::{Pipeline, Place, Recipe};
use crate::transfer::plan::Source;
use crate::transfer::*;
use std::sync::{Arc, OnceLock};

const CHUNK_BYTES: u64 = 64;
/// What an earlier request left in staging.
const STALE: u8 = 0xee;

#[derive(Clone, Copy, PartialEq)]
pub enum Trouble {
    None,
    Cancel,
}

pub struct Rig {
    resources: Arc<Resources>,
    registry: PoolRegistry,
    targets: Vec<Target>,
}

/// A transfer's two pools, and the bytes that it is to move. No two chunks have the same.
#[derive(Clone)]
pub struct Target {
    src: Arc<Pool>,
    dst: Arc<Pool>,
    bytes: Vec<u8>,
}

pub struct Transfer {
    pub request: Arc<Request>,
    pub target: Target,
    /// 1 while the transfer keeps its pools.
    pub holds: Count,
    digest: Option<Arc<OnceLock<[u8; 32]>>>,
}

impl Target {
    fn fill_source(&self) {
        let source = self.src.bases()[0] as *mut u8;
        // SAFETY: the pool has that many bytes, and the checker runs one thread at a time.
        unsafe { source.copy_from(self.bytes.as_ptr(), self.bytes.len()) };
    }

    fn delivered(&self) -> Vec<u8> {
        let destination = self.dst.bases()[0] as *const u8;
        // SAFETY: the pool has that many bytes, and the checker runs one thread at a time.
        unsafe { std::slice::from_raw_parts(destination, self.bytes.len()) }.to_vec()
    }

    pub fn has_arrived(&self) -> bool {
        self.delivered() == self.bytes
    }
}

impl Transfer {
    pub fn join(&self) -> Result<()> {
        self.request.join()?;
        assert_eq!(self.holds.get(), 0, "a request ended with its pools still held");
        assert!(self.target.has_arrived());
        if let Some(digest) = &self.digest {
            assert_eq!(digest.get(), Some(blake3::hash(&self.target.bytes).as_bytes()));
        }
        Ok(())
    }
}

impl Rig {
    pub fn new() -> Self {
        let settings = Settings {
            device: 0,
            host_threads: 2,
            staging_lanes: 1,
            staging_slot_bytes: CHUNK_BYTES,
        };
        let resources = Arc::new(Resources::new(settings, None, Default::default()).unwrap());
        Self { resources, registry: PoolRegistry::default(), targets: Vec::new() }
    }

    /// One block with a token for each chunk.
    fn new_pool(&self, chunks: u32) -> Arc<Pool> {
        let dimensions = Dimensions {
            num_blocks: 1,
            num_layers: 1,
            num_roles: 1,
            page_size: chunks,
            num_heads: 1,
        };
        let shape = PlaneShape {
            cell: CHUNK_BYTES,
            block_stride: u64::from(chunks) * CHUNK_BYTES,
            token_stride: CHUNK_BYTES,
            head_stride: 0,
            tokens_per_cell: 1,
        };
        let plane = Plane { allocation: 0, offset: 0, shape, dtype: Dtype::Unnamed };
        let layout = Layout::from_planes(dimensions, vec![plane], None, 1).unwrap();
        let memories =
            memory::allocate(Storage::System, layout.allocations(), 1, || unreachable!()).unwrap();
        Arc::new(Pool::new(&self.registry, Arc::new(layout), memories).unwrap())
    }

    fn new_target(&mut self) -> Target {
        // With more chunks than tracks, a track has a second round.
        let chunks = any(&[1, 3, 6]);
        let first = 10 * self.targets.len() as u8 + 1;
        let bytes =
            (first..).take(chunks as usize).flat_map(|byte| [byte; CHUNK_BYTES as usize]).collect();
        let target = Target { src: self.new_pool(chunks), dst: self.new_pool(chunks), bytes };
        self.targets.push(target.clone());
        target
    }

    pub fn check_for_leaks(&self) {
        for target in &self.targets {
            for (found, own) in target.delivered().into_iter().zip(&target.bytes) {
                assert!(found == 0 || found == *own, "{found} was delivered in place of {own}");
            }
        }
    }

    pub fn on_host(&mut self, trouble: Trouble) -> Transfer {
        let target = self.new_target();
        target.fill_source();
        self.start(target, [Place::Host, Place::Host], Order::Unordered, trouble).unwrap()
    }

    /// The stream writes the source just before, so a transfer that starts early goes wrong.
    pub fn on_stream(&mut self, driver: &Driver, trouble: Trouble) -> Result<Transfer> {
        if self.targets.is_empty() {
            let device = &self.resources.timeline()?.device;
            let lane = self.resources.staging.claim_lane(device, 0, CHUNK_BYTES)?;
            // SAFETY: the lane is ours while it is claimed.
            unsafe { (lane.address() as *mut u8).write_bytes(STALE, lane.size() as usize) };
        }
        let target = self.new_target();
        let to_fill = target.clone();
        driver.launch(move || to_fill.fill_source());
        let places = if any(&[true, false]) {
            [Place::Host, Place::Device]
        } else {
            [Place::Device, Place::Host]
        };
        // SAFETY: the model takes any handle for its one stream.
        let stream = unsafe { Stream::from_raw(3) };
        self.start(target, places, Order::Within(stream), trouble)
    }

    fn start(
        &self,
        target: Target,
        [src, dst]: [Place; 2],
        order: Order,
        _: Trouble,
    ) -> Result<Transfer> {
        let (staged, hashed) = any(&[(true, true), (true, false), (false, true)]);
        let digest = hashed.then(Arc::<OnceLock<_>>::default);
        let receiver = digest
            .clone()
            .map(|digest| -> Receiver { Box::new(move |digests| digest.set(digests[0]).unwrap()) });
        let [from, to] = [&target.src, &target.dst].map(|pool| Blocks {
            pool,
            selection: pool.layout().select("", &[0], &Default::default()).unwrap(),
        });
        let holds = Count::default();
        let preferences = Preferences { gpu_method: GpuMethod::CopyEngine, ..Default::default() };
        let pipeline = Pipeline {
            resources: &self.resources,
            ends: [&from, &to],
            pattern: None,
            recipe: Recipe { src, source: Source::Memory, dst: Some(dst), staged, hashed },
            bytes: target.bytes.len() as u64,
            options: Options {
                order,
                priority: Default::default(),
                preferences,
                timeout: None,
                peer_in_place: false,
            },
            verification: Verification { receiver, ..Default::default() },
            on_gpu: None,
            blocking: false,
            reported: None,
            file_engine: None,
        };
        // SAFETY: the rig keeps both pools, and nothing else uses them.
        let request = unsafe { pipeline.submit(vec![Box::new(holds.hold(1))]) }?;
        Ok(Transfer { request, target, holds, digest })
    }
}
