//! Runs a plan through NIXL within this process: between memories, or between the GPU and a file.

use crate::error::{Error, Result, catch_panic};
use crate::memory::{Pool, Storage};
use crate::sys::cuda::Device;
use crate::sys::disk::Direction;
use crate::sys::nixl::{Agent, Backend, Library, Run, Space};
use crate::sys::poller::Pace;
use crate::transfer::plan::{Plan, Strided};
use crate::transfer::remote::{Region, for_each_list};
use crate::transfer::{Options, Request, Resources};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PACE: Pace = Pace { spin: Duration::from_millis(1), shortest_nap: Duration::from_micros(20) };

pub struct Copier {
    /// One copy at a time, since a range can be registered only once.
    agent: Mutex<Agent>,
    device: Option<Arc<Device>>,
}

impl Copier {
    pub fn start(library: Library, backend: Backend, device: Option<&Arc<Device>>) -> Result<Self> {
        let _current = device.map(|device| device.enter()).transpose()?;
        Ok(Self { agent: Mutex::new(Agent::start(library, backend)?), device: device.cloned() })
    }

    /// Ascending. Where the pools overlap they share a region.
    fn regions(&self, pools: &[&Pool], storage: Storage) -> Vec<Region> {
        let alike = || {
            pools.iter().filter(|pool| {
                pool.storage == storage || pool.storage.is_host() && storage.is_host()
            })
        };
        let space = match (alike().find_map(|pool| pool.file.as_ref()), &self.device) {
            (Some(file), _) => Space::File(file.file.descriptor(true)),
            (None, Some(device)) if storage == Storage::Device => {
                Space::Device(device.ordinal.into())
            }
            _ => Space::Host(0),
        };
        let mut regions: Vec<_> = alike()
            .flat_map(|pool| pool.spans())
            .map(|span| Region { space, range: span.clone() })
            .collect();
        regions.sort_unstable_by_key(|region| region.range.start);
        // A file is registered as a whole.
        regions.dedup_by(|next, kept| {
            let joined = next.range.start < kept.range.end || storage == Storage::File;
            kept.range.end = kept.range.end.max(if joined { next.range.end } else { 0 });
            joined
        });
        regions
    }

    /// Whether the backend takes this pool's file.
    pub fn try_file(&self, pool: &Pool) -> Result<()> {
        let (_current, agent) =
            (self.device.as_ref().map(|device| device.enter()).transpose()?, self.agent.lock());
        self.regions(&[pool], Storage::File)
            .into_iter()
            .try_for_each(|Region { space, range }| agent.register(space, range).map(drop))
    }

    /// Host copies run on a worker. One with the GPU has ended when this returns, since NIXL calls CUDA.
    /// On an error nothing is running.
    ///
    /// # Safety
    /// As `copy`, until the request ends.
    pub unsafe fn start_copy(
        self: Arc<Self>,
        resources: &Resources,
        plan: Plan,
        pools: [Arc<Pool>; 2],
        options: Options,
        request: &Arc<Request>,
    ) -> Result<()> {
        let (on_gpu, to_finish) = (self.device.is_some(), request.clone());
        let run = move |reached: Result<()>| {
            // SAFETY: the caller's contract is this call's.
            let copy = || unsafe {
                self.copy(&plan.copies, pools.each_ref().map(|pool| &**pool), || {
                    to_finish.is_cancelled()
                })
            };
            to_finish.finish(reached.and_then(|()| catch_panic(copy)));
        };
        if on_gpu {
            options
                .order
                .stream()
                .map_or(Ok(()), |stream| resources.timeline()?.catch_up(stream))?;
            run(Ok(()));
            return Ok(());
        }
        let workers = resources.workers()?.clone();
        resources.start_on_host(options.order, request, Default::default(), move |reached| {
            workers.call(options.priority, move || run(reached))
        })
    }

    /// Returns when the copies have ended, or between two lists of them once `cancelled` says so.
    ///
    /// # Safety
    /// The copies are a validated plan between these pools, which nothing else uses meanwhile.
    unsafe fn copy(
        &self,
        copies: &[Strided],
        pools: [&Pool; 2],
        cancelled: impl Fn() -> bool,
    ) -> Result<()> {
        let (_current, agent) =
            (self.device.as_ref().map(|device| device.enter()).transpose()?, self.agent.lock());
        let [src, dst] = pools.map(|pool| self.regions(&pools, pool.storage));
        let distinct = src.iter().chain(dst.iter().filter(|_| src != dst));
        let _registered = distinct
            .map(|region| agent.register(region.space, region.range.clone()))
            .collect::<Result<Vec<_>>>()?;
        // A file is always the other end.
        let direction = if pools[0].file.is_some() { Direction::Read } else { Direction::Write };
        let copy = || {
            for_each_list(copies, [&src, &dst], |runs| {
                if cancelled() {
                    return Err(Error::Cancelled);
                }
                if direction == Direction::Read {
                    runs.iter_mut()
                        .for_each(|Run { local, other, .. }| std::mem::swap(local, other));
                }
                // SAFETY: the caller vouches for the memory, and this waits for the flight's end.
                let (flight, start) =
                    (unsafe { agent.post(direction, runs, agent.name()) }?, Instant::now());
                while !flight.has_landed()? {
                    PACE.nap(start.elapsed())
                        .map_or_else(std::thread::yield_now, std::thread::sleep);
                }
                Ok(())
            })
        };
        match pools.iter().find_map(|pool| pool.file.as_ref()) {
            Some(file) => file.checking(direction, copy),
            None => copy(),
        }
    }
}
