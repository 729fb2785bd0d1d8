//! Whole pipelines: tracks, workers, staging, the pollers and a stream.

use super::driver::Driver;
use super::harness::{any, checks};
use super::rig::{Rig, Trouble};
use crate::error::Error;

checks! {
    tracks_share_a_quota: 600,
    tracks_take_turns_with_a_stream: 600,
    a_failure_lets_the_stream_go_on: 600,
    a_follower_ends_later_and_shares_a_failure: 400,
}

const TROUBLES: [Trouble; 4] =
    [Trouble::None, Trouble::Cancel, Trouble::FailChunk(0), Trouble::FailChunk(2)];

fn tracks_share_a_quota() {
    let trouble = any(&[any(&TROUBLES), any(&TROUBLES), any(&TROUBLES), Trouble::NoMemory]);
    let mut rig = Rig::on_host(trouble);
    let first = rig.start_on_host(trouble, None);
    let second = rig.start_on_host(Trouble::None, None);
    if trouble == Trouble::Cancel {
        first.request.cancel();
    }
    for (transfer, is_unlucky) in [(second, false), (first, trouble != Trouble::None)] {
        match transfer.join() {
            Err(Error::Cancelled | Error::Io(_)) if is_unlucky => {}
            Err(Error::Internal(_)) if trouble == Trouble::NoMemory => {}
            result => result.unwrap(),
        }
        assert_eq!(transfer.holds.get(), 0);
    }
    rig.check_for_leaks();
}

fn tracks_take_turns_with_a_stream() {
    let driver = Driver::start(None);
    let mut rig = Rig::with_gpu(&driver);
    let first = rig.start_on_stream(&driver, Trouble::None, None).unwrap();
    let second = rig.start_on_stream(&driver, Trouble::None, None).unwrap();
    let target = second.target.clone();
    driver.launch(move || assert!(target.has_arrived(), "the stream went on too soon"));
    first.join().unwrap();
    second.join().unwrap();
    driver.synchronize();
}

/// The driver refuses a call, a leg fails, or the caller cancels. The lane's next user is none the
/// worse, and its last user's bytes reach no destination.
fn a_failure_lets_the_stream_go_on() {
    let refused_call = any(&[None, Some(any(&Vec::from_iter(0..24)))]);
    let driver = Driver::start(refused_call);
    let mut rig = Rig::with_gpu(&driver);
    let trouble = any(&TROUBLES);
    let first = rig.start_on_stream(&driver, trouble, None);
    if let (Ok(first), Trouble::Cancel) = (&first, trouble) {
        first.request.cancel();
    }
    if let Ok(second) = rig.start_on_stream(&driver, Trouble::None, None) {
        second.join().unwrap();
    }
    assert!(matches!(
        first.and_then(|transfer| transfer.join()),
        Ok(()) | Err(Error::Cancelled | Error::Cuda(_) | Error::Io(_))
    ));
    driver.synchronize();
    rig.check_for_leaks();
}

fn a_follower_ends_later_and_shares_a_failure() {
    let driver = Driver::start(None);
    let mut rig = Rig::with_gpu(&driver);
    let first = rig.start_on_host(any(&TROUBLES), None);
    let second = match any(&[false, true]) {
        false => rig.start_on_host(Trouble::None, Some(&first)),
        true => rig.start_on_stream(&driver, Trouble::None, Some(&first)).unwrap(),
    };
    let result = second.join();
    let earlier = first.request.poll().expect("the follower ended too soon");
    assert_eq!(result.is_ok(), earlier.result.is_ok());
    driver.synchronize();
    rig.check_for_leaks();
}
