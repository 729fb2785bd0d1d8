//! How a request ends, and how memory is drained.

use super::driver::Driver;
use super::harness::{Count, any, checks, race};
use crate::error::{Error, Result};
use crate::memory::activity::Activity;
use crate::primitives::Instant;
use crate::primitives::Mutex;
use crate::request::{BlockReport, Outcome, Request, RequestHandle};
use crate::sync::FreeList;
use crate::sys::background;
use crate::sys::cuda::Event;
use std::sync::Arc;
use std::time::Duration;

checks! {
    a_host_request_ends_once: 2000,
    a_gpu_request_ends_once: 2000,
    a_wrapper_ends_once_after_its_inner_request: 2000,
    nothing_is_in_use_once_drained: 2000,
}

fn with_bad_block(result: Result<()>, bad: u32) -> Outcome {
    let report = BlockReport { bad: vec![bad], ..BlockReport::default() };
    Outcome { result, blocks: Some(Arc::new(report)) }
}

/// Races `enders` with every way to learn of the end. Returns the one result and the bad blocks.
fn watch(
    request: &Arc<Request>,
    holds: &Count,
    enders: &(dyn Fn() + Sync),
) -> (Result<()>, Vec<u32>) {
    let (told, hooks) = (Arc::new(Mutex::new(Vec::new())), Count::default());
    let hook = |ran: Count| {
        let (holds, told) = (holds.clone(), told.clone());
        request.on_end(move |outcome| {
            assert_eq!(holds.get(), 0, "a hook ran before the holds were dropped");
            told.lock().push(outcome.result.clone());
            ran.add();
        });
    };
    let tell = |result: Result<()>| {
        assert_eq!((holds.get(), hooks.get()), (0, 1), "told before the holds and the hook");
        told.lock().push(result);
    };
    let (late_hooks, bad) = (Count::default(), Mutex::new(None));
    let handle = || RequestHandle::new(request.clone(), 2, false);
    let bad_blocks = || handle().report().ok().map(|report| report.bad.clone());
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
            if let Some(outcome) = request.poll() {
                tell(outcome.result);
            }
            *bad.lock() = bad_blocks();
        },
    ]);
    let result = request.poll().unwrap().result;
    let final_bad = bad_blocks().unwrap();
    assert!(told.lock().iter().all(|told| *told == result), "not all were told {result:?}");
    assert!(bad.lock().as_ref().is_none_or(|bad| *bad == final_bad));
    assert_eq!((hooks.get(), late_hooks.get()), (1, 1));
    (result, final_bad)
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
    let request = Request::on_host(vec![Box::new((holds.hold(1), FreesCuda))], None);
    let (rival, rivals_bad) = any(&[(true, &[][..]), (false, &[0, 1])]);
    let (rival, failure) = (rival.then_some(()).ok_or(Error::Cancelled), Err(Error::Io("".into())));
    let ended = watch(&request, &holds, &|| {
        race(&[&|| request.finish(rival.clone()), &|| {
            request.finish_with(with_bad_block(failure.clone(), 1))
        }])
    });
    assert!(ended == (rival, rivals_bad.to_vec()) || ended == (failure, vec![1]), "{ended:?}");
}

fn a_gpu_request_ends_once() {
    let driver = Driver::start(None);
    let device = driver.open_device();
    let holds = Count::default();
    let work = Count::default();
    let running = work.hold(1);
    let event = FreeList::new(1).lease(|| Event::new(&device)).unwrap();
    driver.launch(|| drop(running));
    device.enter().unwrap().record(driver.stream(), &event).unwrap();
    let held = holds.clone();
    let finalizer = move |_| {
        assert_eq!(
            (work.get(), held.get()),
            (0, 1),
            "a finalizer reads what the work left in holds"
        );
        with_bad_block(Err(Error::Cancelled), 1)
    };
    let request =
        Request::on_gpu(event, None, vec![Box::new(holds.hold(1))], Some(Box::new(finalizer)));
    assert_eq!(watch(&request, &holds, &|| drop(request.poll())), (Err(Error::Cancelled), vec![1]));
}

/// Only polling the outer request can notice that the GPU has passed the inner one.
fn a_wrapper_ends_once_after_its_inner_request() {
    let driver = Driver::start(None);
    let device = driver.open_device();
    let event = FreeList::new(1).lease(|| Event::new(&device)).unwrap();
    device.enter().unwrap().record(driver.stream(), &event).unwrap();
    let holds = Count::default();
    let inner = Request::on_gpu(event, None, vec![Box::new(holds.hold(1))], None);
    let outer = Request::wrap(&inner, |outcome, outer| {
        assert_eq!(outcome.result, Ok(()));
        outer.finish_with(with_bad_block(Err(Error::Cancelled), 1));
    });
    assert_eq!(watch(&outer, &holds, &|| outer.cancel()), (Err(Error::Cancelled), vec![1]));
    assert!(inner.is_cancelled() && outer.needs_polling());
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
