//! The thread that runs the driver. Streams wait for it, so it calls no CUDA, except in a context that lets NIXL
//! touch device memory.
//!
//! While it sleeps on sockets with nothing under way, another thread may use the driver to send a notification. That
//! then need not wait for this thread to wake.

use super::driver::Driver;
use super::mailbox::{Command, Commands, Mailbox};
use super::protocol::Exchange;
use super::resources::Real;
use crate::error::{Result, catch_panic};
use crate::sync::Pace;
use crate::sys::background;
use crate::sys::cuda::Device;
use parking_lot::{Mutex, MutexGuard};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// NIXL cannot wake a thread, so with it this one polls.
const PACE: Pace = Pace { spin: Duration::from_millis(1), shortest_nap: Duration::from_micros(20) };
/// How late an idle context that polls is to answer. It costs well under 1% of a core.
const LONGEST_NAP: Duration = Duration::from_millis(8);
/// With only a silent peer to ping, a nap is a quarter of the time without news, up to this.
const RAREST_TURN: Duration = Duration::from_secs(1);

const RUNNING: &str = "the driver is there until its thread ends";

/// Has the driver while its thread runs, which holds the lock unless it is idle.
#[derive(Clone, Default)]
pub struct SharedDriver(Arc<Mutex<Option<Driver>>>);

type Locked<'a> = MutexGuard<'a, Option<Driver>>;

impl SharedDriver {
    /// The thread's work. However this ends, every exchange that is left fails. `device` is the GPU whose memory the
    /// transport may touch in place.
    pub fn run(&self, driver: Driver, commands: Commands, device: Option<Arc<Device>>) {
        let _current = device.as_ref().map(|device| device.enter());
        let mut locked = self.0.lock();
        *locked = Some(driver);
        let reason = match catch_panic(|| run_until_closed(&mut locked, &commands)) {
            Ok(()) => "this context was released".into(),
            Err(error) => error.to_string(),
        };
        // Both go while the device is still current.
        let mut driver = locked.take().expect(RUNNING);
        driver.close(&reason);
        drop(commands);
    }

    /// Sends a notification on this thread if the driver is idle, and otherwise leaves it in the mailbox.
    pub fn notify(&self, notification: Exchange<Real>, mailbox: &Mailbox) {
        // Whoever gets the waker is the first to have had work since the sleep began, so nothing is overtaken.
        if let Some(mut locked) = self.0.try_lock()
            && let Some(driver) = &mut *locked
            && let Some(waker) = mailbox.take_waker()
        {
            background::scope(|| driver.obey(Command::Submit(notification)));
            drop(locked);
            // The thread keeps the deadline, and sends what the socket had no room for.
            return drop(waker);
        }
        mailbox.send(Command::Submit(notification));
    }
}

fn run_until_closed(locked: &mut Locked, commands: &Commands) -> Result<()> {
    let mut last_news = Instant::now();
    let mut woken_by = None;
    loop {
        let driver = locked.as_mut().expect(RUNNING);
        let mut has_news = false;
        while let Some(command) = woken_by.take().or_else(|| commands.take()) {
            driver.obey(command);
            has_news = true;
        }
        has_news |= driver.take_turn()?;
        if driver.has_closed() {
            return Ok(());
        }
        if has_news {
            last_news = Instant::now();
        }
        let waited = last_news.elapsed();
        match PACE.nap(waited) {
            Some(nap) => woken_by = sleep(locked, commands, nap.min(LONGEST_NAP), waited),
            None => std::thread::yield_now(),
        }
    }
}

/// Sleeps for `nap`, or for as long as the transport and what is under way allow. A command ends the sleep.
fn sleep(
    locked: &mut Locked,
    commands: &Commands,
    nap: Duration,
    waited: Duration,
) -> Option<Command> {
    let driver = locked.as_ref().expect(RUNNING);
    let Some(watches) = driver.watches() else { return commands.wait(nap) };
    if !driver.is_busy() {
        return commands.sleep_on(&watches, None, |sleep| MutexGuard::unlocked(locked, sleep));
    }
    let nap = if driver.needs_prompt_turns() { nap } else { (waited / 4).clamp(nap, RAREST_TURN) };
    commands.sleep_on(&watches, Some(nap), |sleep| sleep())
}
