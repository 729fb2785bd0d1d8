//! Takes chunks through their steps.
//!
//! A track has no thread: each step hands it to whatever does the work, and the thread that ends the
//! step starts the next. When the last track is dropped, the request ends.

use super::gpu_handoff::{GpuHandoff, TrackSignals};
use super::hash_relay::{HashRelay, Hashes, Paired};
use super::hashing::ChunkHash;
use super::job::{Job, zero};
use super::schedule::{ChunkId, Scheduled};
use crate::error::{Error, Result, catch_panic};
use crate::plan::{Chunk, Leg, TRACKS};
use crate::primitives::atomic::{AtomicUsize, Ordering};
use crate::staging::{HostHop, LegFailure, PageableSlot};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

/// A job that has started. It ends the request when the last track lets go of it.
struct Running {
    job: Arc<Job>,
    has_lane: bool,
    /// With no GPU, a track takes whichever chunk is next, once it has a slot for it. So the chunk
    /// whose hash another waits for never itself waits for a slot.
    next_chunk: AtomicUsize,
    relay: HashRelay<Track>,
}

enum Step {
    /// Until the GPU is done with that many rounds.
    AwaitGpu(u32),
    /// That the host is done with that many rounds.
    TellGpu(u32),
    /// By the index of its hop.
    Move(usize, Leg),
    Hash(ChunkHash),
    /// Counts the chunk for its layers, whatever became of it.
    Arrive,
    /// Memory that a leg should have filled, or that it filled with bytes which nobody will check.
    Zero(Vec<Range<u64>>),
}

struct Track {
    // The slot is returned before the request can end.
    slot: Option<PageableSlot>,
    running: Arc<Running>,
    index: usize,
    round: u32,
    current: Option<CurrentChunk>,
    steps: VecDeque<Step>,
    /// Of the earlier chunks of the current one's blocks.
    hashes: Option<Hashes>,
}

#[derive(Clone)]
struct CurrentChunk {
    scheduled: Scheduled,
    chunk: Arc<Chunk>,
    /// One of its host legs has started.
    has_moved: bool,
}

/// What a step returns: the track if its next step can follow at once, or `None` if it was handed on.
type Stepped = Result<Option<Track>>;

/// `reached` is false if the job broke before its stream got to it.
///
/// # Safety
/// Until the request ends, the job's pools and lane are valid, nothing else writes its source or
/// touches its destination, and the two do not overlap. Its GPU legs get queued, or it gets broken.
pub unsafe fn start_tracks(job: Arc<Job>, reached: bool) {
    let tracks = job.schedule.tracks();
    let running = Arc::new(Running {
        job,
        has_lane: reached,
        next_chunk: AtomicUsize::new(0),
        relay: HashRelay::new(),
    });
    for index in 0..tracks {
        let track = Track {
            slot: None,
            running: running.clone(),
            index,
            round: 0,
            current: None,
            steps: VecDeque::new(),
            hashes: None,
        };
        track.advance();
    }
}

impl Running {
    /// Stops the tracks, and lets go of those that wait for another's hash.
    fn abandon(&self, error: Error) {
        let _ = self.job.broken.set(error);
        self.relay.close();
    }

    fn pass_hashes(&self, from: ChunkId, hashes: Hashes) {
        if let Some(paired) = self.relay.pass(from, hashes) {
            Track::with_hashes(paired).advance();
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // SAFETY: each track has a share of this.
        unsafe { self.job.finish(self.has_lane) };
    }
}

impl Track {
    fn with_hashes(Paired { track, hash }: Paired<Self>) -> Self {
        Self { hashes: Some(hash), ..track }
    }

    fn current(&self) -> CurrentChunk {
        self.current.clone().expect("work belongs to a chunk")
    }

    fn resume(self, result: Result<()>) {
        match result {
            Ok(()) => self.advance(),
            Err(error) => self.running.abandon(error),
        }
    }

    /// Runs steps until one has to wait.
    fn advance(self) {
        // This keeps the request from ending between a panic and its being noted.
        let running = self.running.clone();
        let mut next = Some(self);
        let stepped = catch_panic(|| {
            while let Some(track) = next.take() {
                if let Some(error) = running.job.broken.get() {
                    return Err(error.clone());
                }
                next = track.step(&running)?;
            }
            Ok(())
        });
        if let Err(error) = stepped {
            running.abandon(error);
        }
    }

    fn step(mut self, running: &Arc<Running>) -> Stepped {
        let job = &*running.job;
        let Some(step) = self.steps.pop_front() else {
            return match &job.handoff {
                Some(handoff) => Ok(self.take_own_chunk(job, handoff)),
                None => self.take_any_chunk(running),
            };
        };
        match step {
            Step::AwaitGpu(rounds) => Ok(self.await_gpu(job, rounds)),
            Step::TellGpu(rounds) => {
                self.signals(job).host_done.raise(rounds);
                Ok(Some(self))
            }
            Step::Zero(ranges) => {
                job.workers.call(job.priority, move || {
                    // SAFETY: these are bytes that a leg of this track was to write, and it has ended.
                    ranges.into_iter().for_each(|range| unsafe { zero(range) });
                    self.advance();
                });
                Ok(None)
            }
            Step::Move(hop, leg) => {
                let member = job.schedule.member(self.current().scheduled.id);
                self.start_leg(job, &*member.host_hops[hop], leg)
            }
            Step::Hash(hash) if job.request.is_cancelled() => {
                Ok(Some(self.skip_hash(running, hash)))
            }
            Step::Hash(hash) => Ok(self.start_hash(running, hash)),
            Step::Arrive => {
                if let Some(layers) = &job.layers {
                    layers.end_piece(self.current().scheduled.layers.start);
                }
                Ok(Some(self))
            }
        }
    }

    fn signals<'a>(&self, job: &'a Job) -> &'a TrackSignals {
        &job.handoff.as_ref().expect("only a job with a GPU has steps for it").tracks[self.index]
    }

    fn await_gpu(self, job: &Job, rounds: u32) -> Option<Self> {
        let signal = &self.signals(job).gpu_done;
        if signal.has_reached(rounds) {
            return Some(self);
        }
        let scheduler = &job.handoff.as_ref()?.scheduler;
        scheduler.when(signal.clone(), rounds, job.broken.clone(), |result| self.resume(result));
        None
    }

    /// Empty if the chunk is not staged.
    fn slot(&mut self, job: &Job) -> Result<Range<u64>> {
        match (&mut self.slot, job.schedule.slot_bytes) {
            (Some(slot), Some(bytes)) => slot.memory(bytes),
            _ if job.handoff.is_some() => Ok(self.signals(job).slot.clone()),
            _ => Ok(0..0),
        }
    }

    fn take_any_chunk(mut self, running: &Running) -> Stepped {
        let job = &*running.job;
        if self.current.take().is_some() {
            self.slot = None;
        }
        let count = job.schedule.chunks;
        if job.schedule.slot_bytes.is_some()
            && self.slot.is_none()
            && running.next_chunk.load(Ordering::Relaxed) < count
            && !job.request.is_cancelled()
        {
            let workers = job.workers.clone();
            let priority = job.priority;
            // By way of a worker, since a slot may come from deep inside another track's step.
            job.quota.with_slot(priority, move |slot| {
                self.slot = Some(slot);
                workers.call(priority, move || self.advance())
            });
            return Ok(None);
        }
        let slot = self.slot(job)?.start;
        let index = running.next_chunk.fetch_add(1, Ordering::Relaxed);
        if index >= count {
            return Ok(None);
        }
        self.add_legs(job, index, slot);
        self.add_hash(job, slot);
        self.steps.push_back(Step::Arrive);
        Ok(Some(self))
    }

    fn take_own_chunk(mut self, job: &Job, handoff: &GpuHandoff) -> Option<Self> {
        let signals = &handoff.tracks[self.index];
        let round = self.round;
        self.round += 1;
        if round > signals.rounds {
            return None;
        }
        if round == signals.rounds {
            // The request must not end before the GPU's last leg has.
            self.steps.push_back(Step::AwaitGpu(signals.rounds));
            return Some(self);
        }
        let index = round as usize * TRACKS + self.index;
        let slot = signals.slot.start;
        if handoff.gpu_first {
            self.steps.push_back(Step::AwaitGpu(round + 1));
            self.add_legs(job, index, slot);
            self.add_hash(job, slot);
            self.steps.push_back(Step::TellGpu(round + 1));
        } else {
            if job.schedule.slot_bytes.is_some() {
                self.steps.push_back(Step::AwaitGpu(round));
            }
            self.add_legs(job, index, slot);
            // The GPU and the hash both only read the slot, so they run side by side.
            self.steps.push_back(Step::TellGpu(round + 1));
            self.add_hash(job, slot);
            if job.layers.is_some() {
                self.steps.push_back(Step::AwaitGpu(round + 1));
            }
        }
        self.steps.push_back(Step::Arrive);
        Some(self)
    }

    /// Makes that chunk the current one, and adds a step for each of its host legs.
    fn add_legs(&mut self, job: &Job, index: usize, slot: u64) {
        let scheduled = job.schedule.get(index);
        let route = &job.schedule.member(scheduled.id).route;
        let chunk = Arc::new(route.chunks.get(scheduled.id.index));
        for (number, hop) in route.host_hops.iter().enumerate() {
            if let Some(leg) = hop.leg(&chunk, slot) {
                self.steps.push_back(Step::Move(number, leg));
            }
        }
        self.current = Some(CurrentChunk { scheduled, chunk, has_moved: false });
    }

    fn add_hash(&mut self, job: &Job, slot: u64) {
        let CurrentChunk { scheduled, chunk, .. } = self.current();
        let member = job.schedule.member(scheduled.id);
        let Some(waypoint) = member.route.hashed_at else { return };
        let [planes, per_digest] = member.digest_planes();
        let parts = chunk.digest_parts(planes, per_digest);
        if !parts.is_empty() {
            self.steps.push_back(Step::Hash(ChunkHash {
                copy: member.copy,
                entries: chunk.entries.clone(),
                bytes: chunk.bytes(),
                contents: chunk.contents(&waypoint.locate(&chunk, slot)),
                parts,
                unfinished: None,
                zeroes: job
                    .results
                    .lock()
                    .zeroing_checks(member.copy)
                    .map(|_| member.route.clone()),
            }));
        }
    }

    fn start_leg(mut self, job: &Job, hop: &dyn HostHop, leg: Leg) -> Stepped {
        let wanted = if job.request.is_cancelled() { Err(Error::Cancelled) } else { hop.check() };
        if let Err(error) = wanted {
            self.note_failure(LegFailure::of_chunk(error))?;
            return Ok(Some(self));
        }
        let slot = self.slot(job)?;
        self.current.iter_mut().for_each(|current| current.has_moved = true);
        let done = move |result| match result {
            Ok(()) => self.advance(),
            Err(failure) => {
                let noted = self.note_failure(failure);
                self.resume(noted);
            }
        };
        // SAFETY: each end is a pool that `start_tracks`'s caller vouches for, or this track's slot.
        unsafe { hop.start(leg, slot, Box::new(done)) };
        Ok(None)
    }

    /// Marks the lost blocks, and keeps what the leg did not fill from being passed on. An error stops
    /// the whole job.
    fn note_failure(&mut self, failure: LegFailure) -> Result<()> {
        let job = self.running.job.clone();
        let CurrentChunk { scheduled, chunk, .. } = self.current();
        let member = job.schedule.member(scheduled.id);
        let copy = member.copy;
        match failure {
            LegFailure::Chunk { error, late_write } => {
                let mut results = job.results.lock();
                results.lose(copy, chunk.entries.clone(), error);
                results.unsettle(copy, chunk.entries.clone(), late_write);
                // The host's later legs are left out, and the GPU gets zeros.
                self.steps.retain(|step| !matches!(step, Step::Move(..)));
                if job.gpu_reads_slots() {
                    let slot = self.signals(&job).slot.start;
                    let in_use = slot..slot + member.route.slot_bytes.unwrap_or(0);
                    self.steps.push_front(Step::Zero(vec![in_use]));
                }
            }
            LegFailure::Blocks { error, entries, unfilled } => {
                // The other blocks go on, except after a cancel, when only the GPU's legs still run.
                if !unfilled.is_empty() && (error != Error::Cancelled || job.gpu_reads_slots()) {
                    self.steps.push_front(Step::Zero(unfilled));
                }
                // An earlier leg must pass the zeros on, in place of what its slot held.
                if let Some(Step::Move(_, leg)) =
                    self.steps.iter_mut().rfind(|step| matches!(step, Step::Move(..)))
                {
                    leg.lost.extend(&entries);
                }
                match error {
                    Error::NotFound(_) => job.results.lock().miss(copy, entries),
                    // After a cancel, some of those blocks may only have been left out.
                    Error::Io(_) if !job.request.is_cancelled() => {
                        job.results.lock().lose_to_io(copy, entries, error)
                    }
                    _ => job.results.lock().lose(copy, entries, error),
                }
            }
            LegFailure::Unfit(entries) => job.results.lock().note_unfit(copy, entries),
            LegFailure::Fatal(error) => return Err(error),
        }
        Ok(())
    }

    fn skip_hash(mut self, running: &Running, hash: ChunkHash) -> Self {
        self.hashes = None;
        running.job.results.lock().lose(hash.copy, hash.entries.clone(), Error::Cancelled);
        let unchecked = hash.unchecked(self.current().has_moved);
        if !unchecked.is_empty() {
            self.steps.push_front(Step::Zero(unchecked));
        }
        if hash.leaves_unfinished() {
            // The track that gets these sees the cancel too, and does not use them.
            running.pass_hashes(self.current().scheduled.id, Hashes::from([]));
        }
        self
    }

    fn start_hash(mut self, running: &Arc<Running>, mut hash: ChunkHash) -> Option<Self> {
        let id = self.current().scheduled.id;
        hash.unfinished = self.hashes.take();
        if hash.needs_earlier() && hash.unfinished.is_none() {
            self.steps.push_front(Step::Hash(hash));
            return running
                .relay
                .wait(running.job.schedule.before(id), self)
                .map(Self::with_hashes);
        }
        let unfinished = hash.prepare();
        let tasks = hash.tasks();
        // This closure can outlive its last task, and must not keep the request from ending.
        let shared = Arc::downgrade(running);
        let work = move |task: usize| {
            let running = shared.upgrade().expect("the track lives until its tasks have ended");
            // SAFETY: the bytes are in a pool that `start_tracks`'s caller vouches for, or in this
            // track's slot, and the legs that write them have ended.
            unsafe { hash.run_task(task, &running.job) };
        };
        let job = &running.job;
        job.workers.spawn(job.priority, tasks, work, move |result| {
            if let (Ok(()), Some(unfinished)) = (&result, unfinished) {
                self.running.pass_hashes(id, unfinished);
            }
            self.resume(result);
        });
        None
    }
}
