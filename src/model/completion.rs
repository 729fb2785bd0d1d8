//! How a request ends, and how memory is drained.

use super::driver::Driver;
use super::harness::{Count, any, checks, race};
use crate::error::{Error, Result};
use crate::memory::activity::Activity;
use crate::primitives::Instant;
use crate::primitives::Mutex;
use crate::sys::background;
use crate::sys::cuda::{Device, Event, Stream};
use crate::sys::janitor::Janitor;
use crate::sys::shelf::Shelf;
use crate::sys::starter::Starter;
use crate::transfer::request::{Harm, Request};
use std::sync::Arc;
use std::time::Duration;

checks! {
    a_host_request_ends_once: 2000,
    a_gpu_request_ends_once: 2000,
    nothing_is_in_use_once_drained: 2000,
}

fn harm(bad: u32) -> Harm {
    Harm { bad: vec![bad], ..Harm::default() }
}

/// Races `enders` with every way to learn of the end. Returns the one result and the bad blocks.
fn watch(request: &Request, holds: &Count, enders: &(dyn Fn() + Sync)) -> (Result<()>, Vec<u32>) {
    let (told, hooks) = (Arc::new(Mutex::new(Vec::new())), Count::default());
    let hook = |ran: Count| {
        let (holds, told) = (holds.clone(), told.clone());
        request.on_end(move |result| {
            assert_eq!(holds.get(), 0, "a hook ran before the holds were dropped");
            told.lock().push(result.clone());
            ran.add();
        });
    };
    let tell = |result: Result<()>| {
        assert_eq!((holds.get(), hooks.get()), (0, 1), "told before the holds and the hook");
        told.lock().push(result);
    };
    let (late_hooks, bad) = (Count::default(), Mutex::new(None));
    hook(hooks.clone());
    race(&[
        enders,
        &|| tell(request.join()),
        &|| match request.wait(any(&[Duration::from_millis(1), Duration::MAX])) {
            Err(Error::Timeout(_)) => {}
            result => tell(result),
        },
        &|| {
            hook(late_hooks.clone());
            request.poll().map(tell);
            *bad.lock() = request.harm(2).map(|harm| harm.bad.clone());
        },
    ]);
    let (result, harm) = (request.poll().unwrap(), request.harm(2).unwrap());
    assert!(told.lock().iter().all(|told| *told == result), "not all were told {result:?}");
    assert!(bad.lock().as_ref().is_none_or(|bad| *bad == harm.bad));
    assert_eq!((hooks.get(), late_hooks.get()), (1, 1));
    (result, harm.bad.clone())
}

/// Freeing in the foreground may wait for a stream, which may wait for the request.
struct FreesCuda;

impl Drop for FreesCuda {
    fn drop(&mut self) {
        assert!(background::is_active());
    }
}

fn a_host_request_ends_once() {
    let holds = Count::default();
    let request = Request::on_host(vec![Box::new((holds.hold(1), FreesCuda))]);
    let (rival, rivals_bad) = any(&[(true, &[][..]), (false, &[0, 1])]);
    let (rival, failure) = (rival.then_some(()).ok_or(Error::Cancelled), Err(Error::Io("".into())));
    let ended = watch(&request, &holds, &|| {
        race(&[&|| request.finish(rival.clone()), &|| {
            request.finish_with(failure.clone(), Some(harm(1)))
        }])
    });
    assert!(ended == (rival, rivals_bad.to_vec()) || ended == (failure, vec![1]), "{ended:?}");
}

fn a_gpu_request_ends_once() {
    let driver = Driver::start(None);
    let device = Device::open(0, Janitor::new(Arc::new(Starter::new().unwrap()))).unwrap();
    let holds = Count::default();
    let work = Count::default();
    let running = work.hold(1);
    let event = Shelf::new(1).lease(|| Event::new(&device)).unwrap();
    driver.launch(|| drop(running));
    // SAFETY: the model takes any handle for its one stream.
    let stream = unsafe { Stream::from_raw(3) };
    device.enter().unwrap().record(stream, &event).unwrap();
    let held = holds.clone();
    let verdict = move |_| {
        assert_eq!((work.get(), held.get()), (0, 1), "a verdict reads what the work left in holds");
        (Err(Error::Cancelled), harm(1))
    };
    let request = Request::on_gpu(event, vec![Box::new(holds.hold(1))], Some(Box::new(verdict)));
    assert_eq!(watch(&request, &holds, &|| drop(request.poll())), (Err(Error::Cancelled), vec![1]));
}

fn nothing_is_in_use_once_drained() {
    let (activity, freed) = (Activity::default(), Count::default());
    let touch_and_end = || {
        assert_eq!(freed.get(), 0, "memory was used after it was unregistered");
        activity.end();
    };
    let operate = || {
        if activity.begin() {
            activity.extend();
            touch_and_end();
            touch_and_end();
        }
    };
    let unregister = || {
        let deadline = any(&[None, Some(Instant(Duration::from_millis(1)))]);
        activity.close();
        if activity.drain(deadline) {
            freed.add();
        } else {
            assert!(deadline.is_some());
        }
    };
    race(&[&operate, &operate, &unregister, &unregister]);
    assert!(!activity.begin() && activity.drain(None));
}
