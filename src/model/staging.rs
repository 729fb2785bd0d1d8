//! The bounded stocks, and the lock on a sector.

use super::harness::{Count, any, checks, race};
use crate::error::{Error, Result};
use crate::plan::TRACKS;
use crate::primitives::Mutex;
use crate::primitives::atomic::{AtomicU32, Ordering::SeqCst};
use crate::primitives::mpsc;
use crate::primitives::thread;
use crate::staging::Staging;
use crate::sync::{FreeList, KeyedFreeList, Priority};
use crate::sys::file::locks::{HeldRanges, Lock};
use std::fs::File;
use std::os::fd::AsRawFd;

checks! {
    a_free_list_is_bounded_and_serves_everyone: 2000,
    a_lane_has_one_stream_at_a_time: 2000,
    nobody_waits_for_another_streams_claim: 1000,
    a_quota_is_bounded_and_serves_everyone: 2000,
    a_sector_has_one_writer: 1000,
}

/// Sometimes fails.
fn make<T: Default>(made: &Count, limit: usize) -> Result<T> {
    thread::step();
    if any(&[true, false, false]) {
        return Err(Error::OutOfMemory("".into()));
    }
    assert!(made.add() < limit, "more than {limit} were made");
    Ok(T::default())
}

fn a_free_list_is_bounded_and_serves_everyone() {
    let (limit, made) = (any(&[1, 2]), Count::default());
    let (list, make) = (FreeList::<Count>::new(limit), || make(&made, limit));
    let wait = || drop(list.lease(make).map(|users| drop(users.hold(1))));
    race(&[&wait, &wait, &wait, &|| _ = list.try_lease(make).map(|users| drop(users.hold(1)))]);
    let all: Vec<_> = (0..=limit).filter_map(|_| list.try_lease(|| Ok(Count::default()))).collect();
    assert_eq!(all.len(), limit);
}

fn a_lane_has_one_stream_at_a_time() {
    let (limit, made) = (any(&[1, 2]), Count::default());
    let lanes = KeyedFreeList::<u8, Count>::new(limit);
    // The stream and the lane of each piece of work in flight.
    let in_flight = Mutex::new(Vec::new());
    let submit = |stream| {
        let Ok(Some(claim)) = lanes.claim(stream, || make(&made, limit)) else { return };
        let (queueing, work) = (claim.hold(1), (stream, (&raw const *claim).addr()));
        let mut all = in_flight.lock();
        assert!(all.iter().all(|(other, lane)| (*other == stream) == (*lane == work.1)));
        all.push(work);
        drop(all);
        let counted = claim.in_flight();
        drop((queueing, claim));
        let mut all = in_flight.lock();
        let index = all.iter().position(|other| *other == work).unwrap();
        all.remove(index);
        drop((all, counted));
    };
    race(&[&|| submit(0), &|| submit(0), &|| submit(any(&[0, 1])), &|| submit(2)]);
    let claim = |stream| lanes.claim(stream, || Ok(Default::default())).unwrap();
    assert_eq!((10..13).filter_map(claim).collect::<Vec<_>>().len(), limit);
}

fn nobody_waits_for_another_streams_claim() {
    let lanes = KeyedFreeList::new(2);
    let claim = |stream| lanes.claim(stream, || Ok(())).unwrap().unwrap();
    let stuck = Mutex::new(Some(claim(1)));
    race(&[&|| drop(claim(1)), &|| {
        race(&[&|| drop(claim(0)), &|| drop(claim(0))]);
        stuck.lock().take();
    }]);
}

fn a_quota_is_bounded_and_serves_everyone() {
    // Slots of 0 bytes cannot be made.
    let slot_bytes = any(&[4, 4, 0]);
    let staging = Staging::new(1, slot_bytes, Default::default());
    let out = Count::default();
    let ask = || {
        let (sender, given) = mpsc::channel();
        let priority = any(&[Priority::High, Priority::Low]);
        staging
            .host
            .pageable
            .quota(Priority::Normal, None)
            .with_slot(priority, move |slot| drop(sender.send(slot)));
        given
    };
    let work = |user| {
        let mut slot = ask().recv().unwrap();
        let _out = out.hold(TRACKS);
        if let Ok(memory) = slot.memory(4) {
            // SAFETY: the slot has an aligned word, and only atomic accesses reach it.
            let word = unsafe { AtomicU32::from_ptr(memory.start as *mut u32) };
            word.store(user, SeqCst);
            assert_eq!(slot.memory(4), Ok(memory));
            assert_eq!(word.load(SeqCst), user, "a slot has two users");
        }
    };
    race(&[&|| work(1), &|| work(2), &|| work(3), &|| work(4), &|| work(5), &|| work(6)]);
    assert!(staging.usage.host_bytes() <= TRACKS as u64 * slot_bytes);
    let all: Vec<_> = (0..=TRACKS).filter_map(|_| ask().try_recv().ok()).collect();
    assert_eq!(all.len(), TRACKS);
}

fn a_sector_has_one_writer() {
    let ours = tempfile::tempfile().unwrap();
    let path = format!("/proc/self/fd/{}", ours.as_raw_fd());
    let (theirs, writers) = (File::options().write(true).open(path).unwrap(), Count::default());
    let write = |file, turns, sectors| {
        let _lock = Lock::sectors(file, turns, sectors).unwrap().unwrap();
        drop(writers.hold(1));
    };
    // A description and turns of its own make the third as good as another process.
    let (our_turns, their_turns) = (HeldRanges::default(), HeldRanges::default());
    race(&[
        &|| write(&ours, &our_turns, 0..1024),
        &|| write(&ours, &our_turns, 512..2048),
        &|| write(&theirs, &their_turns, 512..1024),
    ]);
}
