//! Runs a plan through NIXL within this process: between memories, or between the GPU and a file.

use super::runs::{Region, for_each_list};
use crate::error::{Error, Result, catch_panic};
use crate::memory::{Pool, Storage};
use crate::plan::Plan;
use crate::request::Request;
use crate::stream::{Broken, HostTurn, HostWork};
use crate::sync::{Pace, Workers};
use crate::sys::cuda::{Current, Device};
use crate::sys::file::Direction;
use crate::sys::nixl::{Agent, Backend, Library, Run, Space};
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::{Duration, Instant};

const PACE: Pace = Pace { spin: Duration::from_millis(1), shortest_nap: Duration::from_micros(20) };

pub struct Copier {
    /// One copy at a time, since a range can be registered only once.
    agent: Mutex<Agent>,
    device: Option<Arc<Device>>,
}

pub struct NixlCopy<'a> {
    pub plan: Plan,
    /// The source's and the destination's.
    pub pools: [Arc<Pool>; 2],
    pub turn: HostTurn<'a>,
    /// The request that the copy ends. It keeps the pools.
    pub request: &'a Arc<Request>,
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
                pool.storage() == storage || pool.storage().is_host() && storage.is_host()
            })
        };
        let space = match (alike().find_map(|pool| pool.file()), &self.device) {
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
            if joined {
                kept.range.end = kept.range.end.max(next.range.end);
            }
            joined
        });
        regions
    }

    /// Makes the GPU's context current, if the agent has one.
    fn enter(&self) -> Result<Option<Current<'_>>> {
        self.device.as_ref().map(|device| device.enter()).transpose()
    }

    /// Whether the backend takes this pool's file.
    pub fn try_file(&self, pool: &Pool) -> Result<()> {
        let _current = self.enter()?;
        let agent = self.agent.lock();
        for Region { space, range } in self.regions(&[pool], Storage::File) {
            agent.register(space, range)?;
        }
        Ok(())
    }

    /// Runs a whole operation. A host copy runs on one of `workers`. One with the GPU has ended when this
    /// returns, since NIXL calls CUDA. On an error nothing is running.
    ///
    /// # Safety
    /// The plan is a validated one between the pools. Until the request ends, nothing that is not
    /// ordered with it writes its source or touches its destination.
    pub unsafe fn start_copy(
        self: Arc<Self>,
        copy: NixlCopy,
        workers: impl FnOnce() -> Result<Arc<Workers>>,
    ) -> Result<()> {
        let NixlCopy { plan, pools, turn, request } = copy;
        let priority = turn.turn.priority;
        let calls_cuda = self.device.is_some();
        let to_finish = request.clone();
        let run = move |reached: Result<()>| {
            // SAFETY: the caller's contract is this call's.
            let copy = || unsafe { self.copy(&plan, [&pools[0], &pools[1]], &to_finish) };
            to_finish.finish(reached.and_then(|()| catch_panic(copy)));
        };
        if calls_cuda {
            turn.wait()?;
            run(Ok(()));
        } else {
            let workers = workers()?;
            let start = move |reached| workers.call(priority, move || run(reached));
            turn.start(HostWork { request, broken: Broken::default(), start })?;
        }
        Ok(())
    }

    /// Returns when the copies have ended, or between two lists of them once `request` is cancelled.
    ///
    /// # Safety
    /// The plan is a validated one between these pools, which nothing else uses meanwhile.
    unsafe fn copy(&self, plan: &Plan, pools: [&Pool; 2], request: &Request) -> Result<()> {
        let _current = self.enter()?;
        let agent = self.agent.lock();
        let [src, dst] = pools.map(|pool| self.regions(&pools, pool.storage()));
        let distinct = src.iter().chain(dst.iter().filter(|_| src != dst));
        let _registered = distinct
            .map(|region| agent.register(region.space, region.range.clone()))
            .collect::<Result<Vec<_>>>()?;
        // To NIXL, a file is always the other end.
        let direction = if pools[0].file().is_some() { Direction::Read } else { Direction::Write };
        let copy_list = |runs: &mut [Run]| {
            if request.is_cancelled() {
                return Err(Error::Cancelled);
            }
            if direction == Direction::Read {
                for run in runs.iter_mut() {
                    std::mem::swap(&mut run.local, &mut run.other);
                }
            }
            // SAFETY: the caller vouches for the memory, and this waits for the copy's end.
            let pending = unsafe { agent.post(direction, runs, agent.name()) }?;
            let start = Instant::now();
            while !pending.has_ended()? {
                PACE.pause(start.elapsed());
            }
            Ok(())
        };
        let copy_all = || for_each_list(&plan.copies, &src, &dst, copy_list);
        match pools.into_iter().find_map(Pool::file) {
            Some(file) => file.checking(direction, copy_all),
            None => copy_all(),
        }
    }
}
