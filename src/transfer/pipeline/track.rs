//! Takes chunks through their steps. A track has no thread: each step hands it to whatever does the
//! work, and the thread that ends the step starts the next. When the last track is dropped, the
//! request ends.

use super::TRACKS;
use super::failed_ranges::FailedRanges;
use super::file_legs::FileLegs;
use super::gpu_legs::{Meeting, TrackFlags};
use super::peer_legs::PeerLegs;
use super::recipe::{Crossing, HostLeg, Recipe};
use super::slots::{Quota, Slot};
use crate::checksum::{Feeder, Partial};
use crate::error::{Error, Result, catch_panic};
use crate::memory::PoolFile;
use crate::primitives::Mutex;
use crate::primitives::atomic::{AtomicUsize, Ordering};
use crate::sys::background;
use crate::sys::disk::{Direction, Failure};
use crate::sys::priority::Priority;
use crate::sys::workers::Workers;
use crate::transfer::host::{self, HostJob};
use crate::transfer::ledger::Ledger;
use crate::transfer::plan::{Chunk, Chunks, Contents, End, Strided};
use crate::transfer::remote;
use crate::transfer::request::{Holds, Request};
use crate::transfer::timeline::Broken;
use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// Small blocks are hashed in tasks of about this size.
const HASH_TASK_BYTES: u64 = 256 << 10;

/// What an operation's tracks share.
pub struct Job {
    pub chunks: Chunks,
    pub recipe: Recipe,
    /// What a chunk needs of its slot, at most.
    pub slot_bytes: u64,
    pub meeting: Option<Meeting>,
    pub priority: Priority,
    pub request: Arc<Request>,
    /// The pools and the lane. The GPU's legs share them, since they run on if the job is broken.
    pub holds: Arc<Mutex<Holds>>,
    /// Once set, the tracks stop where they are and every block is bad.
    pub broken: Broken,
    pub workers: Arc<Workers>,
    pub disk: Option<FileLegs>,
    pub peer: Option<PeerLegs>,
    pub quota: Arc<Quota>,
    pub ledger: Mutex<Ledger>,
    pub progress: Progress,
}

#[derive(Default)]
pub struct Progress {
    /// With no GPU, a track takes whichever chunk is next, once it has a slot for it. So the chunk
    /// whose hash another waits for never itself waits for a slot.
    next_chunk: AtomicUsize,
    /// The hash of a block that spans chunks is relayed from each to the next, by that one's index.
    relay: Mutex<HashMap<usize, Baton>>,
}

enum Baton {
    Ready(Box<Partial>),
    Awaited(Track),
}

/// Ends the request when the last track lets go of it.
struct Running {
    job: Arc<Job>,
    /// The stream has got to this job, so the last user of its lane is done.
    has_lane: bool,
}

enum Step {
    AwaitGpu(u32),
    TellGpu(u32),
    Leg(HostLeg),
    Hash(Contents),
    /// Memory that a leg should have filled.
    Zero(Vec<Range<u64>>),
}

struct Track {
    // The slot is returned before the request can end.
    slot: Option<Slot>,
    running: Arc<Running>,
    index: usize,
    round: u32,
    chunk: Option<(usize, Arc<Chunk>)>,
    steps: VecDeque<Step>,
    hash: Option<Box<Partial>>,
}

/// `reached` is false if the job broke before its stream got to it.
///
/// # Safety
/// Until the request ends, the job's pools and lane are valid, nothing else writes its source or
/// touches its destination, and the two do not overlap. Its GPU legs are queued, or it is broken.
pub unsafe fn start(job: Arc<Job>, reached: bool) {
    let tracks = job.chunks.count().min(TRACKS);
    let running = Arc::new(Running { job, has_lane: reached });
    for index in 0..tracks {
        let running = running.clone();
        Track {
            slot: None,
            running,
            index,
            round: 0,
            chunk: None,
            steps: VecDeque::new(),
            hash: None,
        }
        .advance();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let job = &self.job;
        let mut ledger = job.ledger.lock();
        if let Some(error) = job.broken.get() {
            ledger.lose_all(error.clone());
            // A stream that still runs must not wait for rounds that will never come.
            for track in job.meeting.iter().flat_map(|meeting| &meeting.tracks) {
                if self.has_lane && job.gpu_reads_slots() {
                    // SAFETY: the lane is this job's until its request ends, and no track is left.
                    unsafe { host::zero(track.slot.clone()) };
                }
                track.host_done.raise(track.rounds);
            }
        }
        let ((result, harm), notification) = (ledger.close(), ledger.take_notification());
        drop(ledger);
        if job.meeting.is_none() || job.broken.get().is_none() {
            background::scope(|| job.holds.lock().clear());
        }
        let request = job.request.clone();
        match job.peer.as_ref().zip(notification).filter(|_| result.is_ok()) {
            Some((peer, notification)) => {
                peer.notify(notification, move |result| request.finish_with(result, Some(harm)))
            }
            None => request.finish_with(result, Some(harm)),
        }
    }
}

impl Job {
    /// Those reads were queued at submit, so they cannot be left out.
    fn gpu_reads_slots(&self) -> bool {
        self.recipe.staged && self.meeting.as_ref().is_some_and(|meeting| !meeting.gpu_first)
    }

    /// Stops the tracks, and lets go of those that wait for another's hash.
    fn abandon(&self, error: Error) {
        let _ = self.broken.set(error);
        let waiting = std::mem::take(&mut *self.progress.relay.lock());
        drop(waiting);
    }

    fn pass_hash(&self, to_chunk: usize, hash: Box<Partial>) {
        let mut relay = self.progress.relay.lock();
        match relay.remove(&to_chunk) {
            Some(Baton::Awaited(mut track)) => {
                drop(relay);
                track.hash = Some(hash);
                track.advance();
            }
            _ => drop(relay.insert(to_chunk, Baton::Ready(hash))),
        }
    }
}

impl Track {
    fn job(&self) -> Arc<Job> {
        self.running.job.clone()
    }

    fn resume(self, result: Result<()>) {
        match result {
            Ok(()) => self.advance(),
            Err(error) => self.job().abandon(error),
        }
    }

    /// Runs steps until one has to wait.
    fn advance(self) {
        // This keeps the request from ending between a panic and its being noted.
        let running = self.running.clone();
        let (job, mut track) = (&running.job, Some(self));
        let stepped = catch_panic(|| {
            while let Some(next) = track.take() {
                job.broken.get().cloned().map_or(Ok(()), Err)?;
                track = next.step(job)?;
            }
            Ok(())
        });
        stepped.unwrap_or_else(|error| job.abandon(error));
    }

    /// Gives the track back if its next step can follow at once.
    fn step(mut self, job: &Job) -> Result<Option<Self>> {
        let index = self.index;
        let flags = job.meeting.as_ref().map(|meeting| (meeting, &meeting.tracks[index]));
        Ok(match (self.steps.pop_front(), flags) {
            (None, None) => self.take_any_chunk(job)?,
            (None, Some((meeting, flags))) => self.take_own_chunk(job, meeting, flags),
            (Some(Step::AwaitGpu(rounds)), Some((meeting, flags)))
                if !flags.gpu_done.has_reached(rounds) =>
            {
                meeting.timeline.when(
                    flags.gpu_done.clone(),
                    rounds,
                    job.broken.clone(),
                    |result| self.resume(result),
                );
                None
            }
            (Some(Step::TellGpu(rounds)), Some((_, flags))) => {
                flags.host_done.raise(rounds);
                Some(self)
            }
            (Some(Step::AwaitGpu(_) | Step::TellGpu(_)), _) => Some(self),
            (Some(Step::Zero(ranges)), _) => {
                job.workers.call(job.priority, move || {
                    // SAFETY: these are bytes that a leg of this track was to write, and it has ended.
                    ranges.into_iter().for_each(|range| unsafe { host::zero(range) });
                    self.advance();
                });
                None
            }
            (Some(step), _) if job.request.is_cancelled() => Some(self.skip(job, &step)),
            (Some(Step::Leg(HostLeg::Copy(plan))), _) => {
                let done = |result| match result {
                    Err(Error::Cancelled) => {
                        self.lose_chunk(Error::Cancelled);
                        self.advance();
                    }
                    result => self.resume(result),
                };
                let request = Some(job.request.clone());
                // SAFETY: each end is a pool that `start`'s caller vouches for, or this track's slot.
                unsafe { HostJob::new(plan) }.spawn(&job.workers, job.priority, request, done);
                None
            }
            (Some(Step::Leg(HostLeg::Io(file, direction, copies))), _) => {
                self.start_io(job, file, direction, copies)
            }
            (Some(Step::Leg(HostLeg::Exchange(crossing))), _) => {
                self.start_crossing(job, crossing)?
            }
            (Some(Step::Hash(contents)), _) => self.start_hash(job, contents),
        })
    }

    /// Empty if the chunk is not staged.
    fn slot(&mut self, job: &Job) -> Result<Range<u64>> {
        match (&mut self.slot, &job.meeting) {
            (Some(slot), _) => slot.memory(job.slot_bytes),
            (None, Some(meeting)) => Ok(meeting.tracks[self.index].slot.clone()),
            (None, None) => Ok(0..0),
        }
    }

    fn take_any_chunk(mut self, job: &Job) -> Result<Option<Self>> {
        if self.chunk.take().is_some() {
            self.slot = None;
        }
        let (next, count) = (&job.progress.next_chunk, job.chunks.count());
        if job.recipe.staged
            && self.slot.is_none()
            && next.load(Ordering::Relaxed) < count
            && !job.request.is_cancelled()
        {
            let (workers, priority) = (job.workers.clone(), job.priority);
            // By way of a worker, since a slot may come from deep inside another track's step.
            job.quota.with_slot(priority, move |slot| {
                self.slot = Some(slot);
                workers.call(priority, move || self.advance())
            });
            return Ok(None);
        }
        let slot = self.slot(job)?.start;
        let index = next.fetch_add(1, Ordering::Relaxed);
        Ok((index < count).then(|| {
            self.load(job, index, slot, [None, None]);
            self
        }))
    }

    fn take_own_chunk(mut self, job: &Job, meeting: &Meeting, flags: &TrackFlags) -> Option<Self> {
        let (round, tell) = (self.round, Some(Step::TellGpu(self.round + 1)));
        self.round += 1;
        if round >= flags.rounds {
            // The request must not end before the GPU's last leg has.
            self.steps.push_back(Step::AwaitGpu(flags.rounds));
            return (round == flags.rounds).then_some(self);
        }
        let (gpu_rounds, tells) =
            if meeting.gpu_first { (round + 1, [None, tell]) } else { (round, [tell, None]) };
        self.steps
            .extend((meeting.gpu_first || job.recipe.staged).then_some(Step::AwaitGpu(gpu_rounds)));
        self.load(job, round as usize * TRACKS + self.index, flags.slot.start, tells);
        Some(self)
    }

    /// Queues a chunk's legs and its hash, with a step before the hash and one after it.
    fn load(&mut self, job: &Job, index: usize, slot: u64, [before, after]: [Option<Step>; 2]) {
        let chunk = job.chunks.get(index);
        let legs = job.recipe.legs(&chunk, slot);
        self.steps.extend(
            legs.host
                .into_iter()
                .map(Step::Leg)
                .chain(before)
                .chain(legs.contents.map(Step::Hash))
                .chain(after),
        );
        self.chunk = Some((index, Arc::new(chunk)));
    }

    fn chunk(&self) -> (usize, Arc<Chunk>) {
        self.chunk.clone().expect("work belongs to a chunk")
    }

    fn skip(mut self, job: &Job, step: &Step) -> Self {
        let (index, chunk) = self.chunk();
        self.hash = None;
        if matches!(step, Step::Leg(_)) {
            self.lose_chunk(Error::Cancelled);
            return self;
        }
        job.ledger.lock().lose(chunk.entries.clone(), Error::Cancelled);
        if !chunk.ends {
            job.pass_hash(index + 1, Box::default());
        }
        self
    }

    fn start_io(
        mut self,
        job: &Job,
        file: PoolFile,
        direction: Direction,
        copies: Vec<Strided>,
    ) -> Option<Self> {
        let disk = job.disk.as_ref().expect("a job with a file has its legs");
        let batch = disk.batch(file, direction, &copies, job.request.clone());
        let done = move |failure: Option<Failure>| {
            let noted = catch_panic(|| {
                failure.into_iter().for_each(|failure| self.note(direction, &copies, failure));
                Ok(())
            });
            self.resume(noted);
        };
        // SAFETY: the memory is a pool that `start`'s caller vouches for, or this track's slot.
        unsafe { disk.start(batch, done) };
        None
    }

    fn start_crossing(mut self, job: &Job, crossing: Crossing) -> Result<Option<Self>> {
        let slot = self.slot(job)?;
        let peer = job.peer.as_ref().expect("a job with a peer has its legs");
        // A lost peer may fail a chunk at once, which would take a level of the stack for each.
        if let Err(error) = peer.remote.pool.session.check() {
            self.lose_chunk(error);
            return Ok(Some(self));
        }
        let done = move |result: Result<(), remote::Failure>| {
            if let Err(remote::Failure { error, unsettled }) = result {
                self.lose_chunk(error);
                self.running.job.ledger.lock().unsettle(self.chunk().1.entries.clone(), unsettled);
            }
            self.advance();
        };
        // SAFETY: the crossing is this job's, and the slot this track's.
        unsafe { peer.cross(crossing, slot, &job.request, done) };
        Ok(None)
    }

    /// For a leg that may have filled none of its destination. The host's later legs are left out, and
    /// the GPU gets zeros.
    fn lose_chunk(&mut self, error: Error) {
        let job = self.job();
        let (_, chunk) = self.chunk();
        job.ledger.lock().lose(chunk.entries.clone(), error);
        self.steps.retain(|step| !matches!(step, Step::Leg(_)));
        if let Some(meeting) = job.meeting.as_ref().filter(|_| job.gpu_reads_slots()) {
            let slot = meeting.tracks[self.index].slot.start;
            let packed = slot..slot + chunk.bytes();
            self.steps.push_front(Step::Zero(vec![packed]));
        }
    }

    /// Marks the blocks that have a byte in a range that failed, and no others. The rest go on, so what a
    /// read left unfilled is zeroed. That also clears what it read from a file that has been replaced.
    fn note(&mut self, direction: Direction, copies: &[Strided], failure: Failure) {
        let job = self.job();
        let (_, chunk) = self.chunk();
        let failed = FailedRanges::new(failure.ranges);
        let file = if direction == Direction::Read { End::Src } else { End::Dst };
        // After a cancel, only the GPU's legs still run.
        let goes_on = failure.error != Error::Cancelled || job.gpu_reads_slots();
        if direction == Direction::Read && goes_on {
            let mut unfilled = Vec::new();
            for copy in copies {
                copy.for_each_run(|from, to, size| {
                    failed.add_unfilled(&mut unfilled, from, to, size)
                });
            }
            self.steps.push_front(Step::Zero(unfilled));
        }
        let contents = chunk.contents(&chunk.end(file));
        let is_hit = |entry: &usize| {
            let mut hit = false;
            contents.for_each_range(*entry, |offset, size| {
                hit |= failed.within(offset, size).next().is_some();
            });
            hit
        };
        job.ledger.lock().lose(chunk.entries.clone().filter(is_hit), failure.error);
    }

    fn start_hash(mut self, job: &Job, contents: Contents) -> Option<Self> {
        let (index, chunk) = self.chunk();
        if !chunk.begins && self.hash.is_none() {
            self.steps.push_front(Step::Hash(contents));
            let mut relay = job.progress.relay.lock();
            match relay.remove(&index) {
                Some(Baton::Ready(hash)) => self.hash = Some(hash),
                // `abandon` may have emptied the relay already.
                _ if job.broken.get().is_some() => {}
                _ => return relay.insert(index, Baton::Awaited(self)).and(None),
            }
            return Some(self);
        }
        let per_task =
            (HASH_TASK_BYTES * chunk.entries.len() as u64 / chunk.bytes().max(1)).max(1) as usize;
        let (tasks, shared, relayed) =
            (chunk.entries.len().div_ceil(per_task), self.job(), Mutex::new(self.hash.take()));
        let work = move |task: usize| {
            let mut feeder = Feeder::default();
            for entry in chunk.entries.clone().skip(task * per_task).take(per_task) {
                let mut hash = relayed.lock().take().unwrap_or_default();
                if shared.request.is_cancelled() {
                    shared.ledger.lock().lose(entry..entry + 1, Error::Cancelled);
                } else {
                    // SAFETY: the bytes are in a pool that `start`'s caller vouches for, or in this
                    // track's slot, and the legs that write them have ended.
                    unsafe { feeder.feed(&mut hash, |add| contents.for_each_range(entry, add)) };
                }
                if chunk.ends {
                    let digest = hash.digest();
                    shared.ledger.lock().digests[entry] = digest;
                } else {
                    shared.pass_hash(index + 1, hash);
                }
            }
        };
        job.workers.spawn(job.priority, tasks, work, |result| self.resume(result));
        None
    }
}
