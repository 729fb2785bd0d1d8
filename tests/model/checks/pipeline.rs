//! Whole pipelines: tracks, workers, the gate, the reaper and a stream. `Rig` does `submit.rs`'s part.

use super::{Count, any};
use crate::error::{Error, Result};
use crate::fake::memory::{Mapping, read, write};
use crate::fake::work::{Chunks, Ledger, Link, Recipe};
use crate::sys::cuda::{Device, Stream};
use crate::sys::workers::Workers;
use crate::transfer::pipeline::TRACKS;
use crate::transfer::pipeline::gpu_legs::{GpuLegs, Meeting};
use crate::transfer::pipeline::slots::Staging;
use crate::transfer::pipeline::track::{self, Job};
use crate::transfer::request::Request;
use crate::transfer::timeline::{HostWork, Timeline};
use parking_lot::Mutex;
use std::sync::Arc;

const LINKS: [Link; 2] = [Link::HostToDevice, Link::DeviceToHost];
/// Which chunk's leg fails, and whether the caller cancels.
const MISHAPS: [(Option<usize>, bool); 4] =
    [(None, false), (None, true), (Some(0), false), (Some(2), false)];

/// What an earlier request left in the lane.
const STALE: u32 = 0x5e5e;

struct Rig {
    workers: Arc<Workers>,
    staging: Staging,
    /// Every transfer on the stream uses it.
    lane: Mapping,
    transfers: Count,
    /// Each destination, and the words that are meant for it.
    targets: Mutex<Vec<(u64, Vec<u32>)>>,
}

struct Transfer {
    request: Arc<Request>,
    words: Vec<u32>,
    src: u64,
    dst: u64,
    digest: Option<Arc<Mutex<Vec<u32>>>>,
    holds: Count,
}

fn words(count: usize) -> Mapping {
    Mapping::new(4 * count as u64, 4, None).unwrap()
}

fn fill(address: u64, words: &[u32]) {
    (address..).step_by(4).zip(words).for_each(|(address, word)| write(address, *word));
}

fn contents(address: u64, count: usize) -> Vec<u32> {
    (address..).step_by(4).take(count).map(read).collect()
}

impl Rig {
    fn new(slot_bytes: u64) -> Self {
        let workers = Arc::new(Workers::start("", 2).unwrap());
        let staging = Staging::new(1, slot_bytes);
        let lane = words(TRACKS);
        fill(lane.address(), &[STALE; TRACKS]);
        Self { workers, staging, lane, transfers: Count::default(), targets: Mutex::default() }
    }

    fn job(
        &self,
        gpu: Option<(&Arc<Timeline>, Link)>,
        failing: Option<usize>,
    ) -> (Arc<Job>, Transfer) {
        let (chunks, first) = (any(&[1, 3, 5]), 100 * self.transfers.add() as u32 + 1);
        let (staged, hashed) = any(&[(true, true), (true, false), (false, true)]);
        let [src, dst] = [words(chunks).address(), words(chunks).address()];
        let (request, ledger) = (Request::on_host_threads(false), Ledger::default());
        let (digest, holds) = (hashed.then(|| ledger.receiver.clone()), Count::default());
        let lane = self.lane.address()..self.lane.address() + self.lane.size();
        let meet = |(timeline, link)| Meeting::new(timeline, link, chunks, lane);
        let job = Job {
            chunks: Chunks(chunks),
            recipe: Recipe { src, dst, link: gpu.map(|(_, link)| link), staged, hashed, failing },
            slot_bytes: 4,
            meeting: gpu.map(meet).transpose().unwrap(),
            priority: Default::default(),
            request: request.clone(),
            holds: Arc::new(Mutex::new(vec![Box::new(holds.hold(1))])),
            broken: Default::default(),
            workers: self.workers.clone(),
            disk: None,
            peer: None,
            quota: self.staging.own_quota(),
            ledger: Mutex::new(ledger),
            progress: Default::default(),
        };
        let words: Vec<u32> = (first..).take(chunks).collect();
        self.targets.lock().push((dst, words.clone()));
        (Arc::new(job), Transfer { request, words, src, dst, digest, holds })
    }

    fn check_for_leaks(&self) {
        for (dst, words) in self.targets.lock().iter() {
            for (found, own) in contents(*dst, words.len()).into_iter().zip(words) {
                assert!(found == 0 || found == *own, "{found} was delivered in place of {own}");
            }
        }
    }

    fn on_host(&self, failing: Option<usize>) -> Transfer {
        let (job, transfer) = self.job(None, failing);
        fill(transfer.src, &transfer.words);
        // SAFETY: the memory is never freed, and only used atomically.
        unsafe { track::start(job, true) };
        transfer
    }

    /// The stream writes the source just before, so a transfer that starts early goes wrong.
    fn on_stream(&self, timeline: &Arc<Timeline>, failing: Option<usize>) -> Result<Transfer> {
        let (job, transfer) = self.job(Some((timeline, any(&LINKS))), failing);
        let (queue, src, words) = (timeline.queue(Stream)?, transfer.src, transfer.words.clone());
        queue.current.launch(move || fill(src, &words))?;
        let legs =
            GpuLegs { gpu: &Arc::default(), method: (), reported: None, seams: &[], hashing: None };
        let to_start = job.clone();
        // SAFETY: the memory is never freed, and only used atomically.
        let start = move |reached: Result<()>| unsafe { track::start(to_start, reached.is_ok()) };
        let work =
            HostWork { request: &job.request, broken: job.broken.clone(), start, hold: true };
        // SAFETY: as above.
        timeline.run_in_order(queue, work, |queue, holds| unsafe {
            legs.enqueue(&job, job.meeting.as_ref().unwrap(), queue, holds)
        })?;
        Ok(transfer)
    }
}

impl Transfer {
    fn join(&self) -> Result<()> {
        self.request.join().inspect(|()| {
            assert_eq!(self.holds.get(), 0, "a request ended with its pools still held");
            assert_eq!(contents(self.dst, self.words.len()), self.words);
            self.digest.iter().for_each(|digest| assert_eq!(*digest.lock(), self.words));
        })
    }
}

pub fn tracks_share_a_quota() {
    // Slots of 0 bytes cannot be made.
    let rig = Rig::new(any(&[4, 4, 4, 0]));
    let (failing, cancelled) = any(&MISHAPS);
    let [first, second] = [rig.on_host(failing), rig.on_host(None)];
    if cancelled {
        first.request.cancel();
    }
    for (transfer, unlucky) in [(second, false), (first, cancelled || failing.is_some())] {
        match transfer.join() {
            Err(Error::Cancelled | Error::Internal(_)) if unlucky => {}
            Err(Error::OutOfMemory(_)) if rig.staging.slot_bytes == 0 => {}
            result => result.unwrap(),
        }
        assert_eq!(transfer.holds.get(), 0);
    }
    rig.check_for_leaks();
}

pub fn tracks_take_turns_with_a_stream() {
    let (rig, timeline) = (Rig::new(4), Arc::new(Timeline::new(Device::start(None)).unwrap()));
    let transfers = [(); 2].map(|()| rig.on_stream(&timeline, None).unwrap());
    let (dst, words) = (transfers[1].dst, transfers[1].words.clone());
    let later_work = move || assert_eq!(contents(dst, words.len()), words);
    timeline.device.enter().unwrap().launch(later_work).unwrap();
    transfers.iter().for_each(|transfer| transfer.join().unwrap());
}

/// The driver refuses a call, a leg fails, or the caller cancels. The lane's next user is none the worse,
/// and its last user's words reach no destination.
pub fn a_failure_lets_the_stream_go_on() {
    let device = Device::start(any(&[true, false]).then(|| any(&Vec::from_iter(0..20))));
    let (rig, timeline) = (Rig::new(4), Arc::new(Timeline::new(device).unwrap()));
    let (failing, cancelled) = any(&MISHAPS);
    let first = rig.on_stream(&timeline, failing);
    first.iter().filter(|_| cancelled).for_each(|transfer| transfer.request.cancel());
    if let Ok(second) = rig.on_stream(&timeline, None) {
        second.join().unwrap();
    }
    assert!(matches!(
        first.and_then(|transfer| transfer.join()),
        Ok(()) | Err(Error::Cancelled | Error::Cuda(_) | Error::Internal(_))
    ));
    timeline.device.enter().unwrap().synchronize(Stream).unwrap();
    rig.check_for_leaks();
}
