//! The steps of the exchanges that we start.
//!
//! A chunk waits for a place in its window, gets its slot, and for a push packs it. Only then is the
//! peer asked, and its time counted. A pull is unpacked after the answer. Packing and unpacking own
//! their exchange, so nothing can end it while they touch the caller's memory.

use super::asking::Active;
use super::engine::{Later, Site};
use super::exchange::{Exchange, Local, Task, Wire};
use super::link::{Link, Purpose};
use super::message::Message;
use super::regions::{Described, Registered};
use crate::error::{Error, Result};
use crate::plan::{End, Strided};
use crate::request::PendingWrite;
use crate::staging::PeerSlot;
use std::sync::Arc;

fn regions_of(
    site: &mut Site,
    port: u64,
    local: &Local,
    slot: Option<&PeerSlot>,
) -> Result<Vec<Arc<Registered>>> {
    let (has_gpu, regions) = (site.device.is_some(), &mut site.port(port).regions);
    match (local, slot) {
        (Local::Pool(pool), _) => regions.of_pool(pool, has_gpu),
        (Local::Staging(owner, range), _) => {
            Ok(vec![regions.of_range(owner.clone(), range.clone(), false)?])
        }
        (Local::Slot(..), Some(slot)) => regions.of_slot(slot),
        (Local::Slot(..), None) => Err(Error::Internal("an exchange has no slot".into())),
    }
}

impl Link {
    pub fn submit(&mut self, site: &mut Site, exchange: Exchange) -> Result<()> {
        if let Err(error) = exchange.check() {
            exchange.end(Err(error));
            return Ok(());
        }
        if exchange.wire().is_none() {
            return self.begin(site, Active { slot: None, place: None, exchange });
        }
        self.asking.windows.queue(exchange, site.clock.now());
        self.fill_windows(site)
    }

    pub fn fill_windows(&mut self, site: &mut Site) -> Result<()> {
        while let Some((exchange, place)) = self.asking.windows.next() {
            self.find_slot(site, Active { slot: None, place: Some(place), exchange })?;
        }
        Ok(())
    }

    fn find_slot(&mut self, site: &mut Site, active: Active) -> Result<()> {
        let local = active.exchange.wire().map(|wire| &wire.local);
        match local.filter(|_| active.exchange.check().is_ok()) {
            Some(Local::Slot(_, Some((gpu, _)))) => {
                // Making one can wait for a stream that waits for this thread.
                let later = Later::new(site, &self.name);
                site.with_gpu_slot(gpu.clone(), true, move |slot| {
                    later.then(move |link, site| {
                        link.pack(site, active, slot)?;
                        link.fill_windows(site)
                    })
                });
                Ok(())
            }
            Some(Local::Slot(copies, None)) => {
                let slot = site.slots.buffers.pageable(copies.iter().map(Strided::bytes).sum());
                self.pack(site, active, slot)
            }
            _ => self.begin(site, active),
        }
    }

    /// Gives an exchange its slot, and for a push fills that.
    fn pack(&mut self, site: &mut Site, mut active: Active, slot: Result<PeerSlot>) -> Result<()> {
        let slot = match slot {
            Ok(slot) => slot,
            Err(error) => {
                active.end(Err(error));
                return Ok(());
            }
        };
        let priority = active.exchange.terms.priority;
        let Task::Push(Wire { local: Local::Slot(copies, device), .. }) = &mut active.exchange.task
        else {
            return self.begin(site, Active { slot: Some(slot), ..active });
        };
        let copies = std::mem::take(copies);
        let device = device.take();
        let later = Later::new(site, &self.name);
        let done = move |packed: Result<()>, slot| {
            let active = Active { slot: Some(slot), ..active };
            later.then(move |link, site| {
                match packed {
                    Ok(()) => link.begin(site, active)?,
                    failed => active.end(failed),
                }
                link.fill_windows(site)
            })
        };
        // SAFETY: `Exchange::new`'s caller vouches for the copies until the reply, which `done` owns.
        unsafe { site.slots.copy(copies, (slot, End::Dst), device, priority, done) };
        Ok(())
    }

    /// Sends an exchange's first message.
    fn begin(&mut self, site: &mut Site, mut active: Active) -> Result<()> {
        let message = active.exchange.check().and_then(|()| self.first_message(site, &mut active));
        match message {
            Ok(message) => {
                let number = site.next_serial();
                let lands_in_pool =
                    matches!(message, Message::Pull { .. }) && active.slot.is_none();
                let unsettled = lands_in_pool.then(PendingWrite::default);
                self.asking.add(number, active, unsettled, site.clock.now());
                self.send(number, message)
            }
            Err(error) => {
                active.end(Err(error));
                Ok(())
            }
        }
    }

    fn first_message(&mut self, site: &mut Site, active: &mut Active) -> Result<Message> {
        let Active { slot, exchange, .. } = active;
        let slot_start = slot.as_ref().map_or(0, |slot| slot.range.start);
        Ok(match &mut exchange.task {
            Task::Greet(_) => {
                self.asking.add_session(&exchange.session);
                Message::Hello(site.port(self.port).address.clone())
            }
            Task::Notify(notification) => Message::Notify(std::mem::take(notification)),
            Task::Push(Wire { pool, copies, at_owner, local }) => {
                copies.iter_mut().for_each(|copy| copy.src.shift(slot_start));
                regions_of(site, self.port, local, slot.as_ref())?;
                Message::Push { pool: *pool, scatter: at_owner.clone() }
            }
            Task::Pull(Wire { pool, copies, at_owner, local }) => {
                copies.iter_mut().for_each(|copy| copy.dst.shift(slot_start));
                let into = self.lend(&regions_of(site, self.port, local, slot.as_ref())?);
                Message::Pull {
                    pool: *pool,
                    gather: at_owner.take(),
                    wire: std::mem::take(copies),
                    into,
                }
            }
        })
    }

    /// Writes a chunk into what the owner has lent for it.
    pub fn on_grant(&mut self, site: &mut Site, number: u64, lent: Vec<Described>) -> Result<()> {
        let to = self.borrow(lent);
        let asked = self.asking.answered(number, site.clock.now());
        let Some(asked) = asked.filter(|asked| !asked.granted) else {
            return self.withdraw(site, number, Error::Peer("it granted a chunk twice".into()));
        };
        let Active { slot, exchange, .. } = &mut asked.active;
        if let Err(error) = exchange.check() {
            return self.withdraw(site, number, error);
        }
        let Task::Push(wire) = &mut exchange.task else {
            return self.withdraw(site, number, Error::Peer("it granted what was no push".into()));
        };
        match (&wire.at_owner, &to[..]) {
            (Some(_), [slot]) => {
                wire.copies.iter_mut().for_each(|copy| copy.dst.shift(slot.range.start))
            }
            _ => asked.unsettled = Some(PendingWrite::default()),
        }
        asked.granted = true;
        asked.writing = true;
        let copies = std::mem::take(&mut wire.copies);
        match regions_of(site, self.port, &wire.local, slot.as_ref()) {
            // SAFETY: an exchange that is writing stays in `asking`, with its source, until `on_pushed`.
            Ok(from) => unsafe { self.write(&copies, &from, &to, Purpose::Push(number)) },
            Err(error) => return self.on_pushed(site, number, Err(error)),
        }
        Ok(())
    }

    /// Gives a grant back, unused or of no more interest, and ends its exchange.
    fn withdraw(&mut self, site: &mut Site, number: u64, error: Error) -> Result<()> {
        if let Some(active) = self.asking.remove(number) {
            active.end(Err(error));
        }
        self.send(number, Message::Landed { whole: false })?;
        self.fill_windows(site)
    }

    pub fn on_pushed(&mut self, site: &mut Site, number: u64, written: Result<()>) -> Result<()> {
        let Some(asked) = self.asking.answered(number, site.clock.now()) else { return Ok(()) };
        asked.writing = false;
        let session = &asked.active.exchange.session;
        written.unwrap_or_else(|error| drop(session.lose(error)));
        // The source may have been reused since, so the owner must not scatter this.
        if let Err(error) = session.check() {
            return self.withdraw(site, number, error);
        }
        let in_place = asked.unsettled.replace(PendingWrite::default()).is_some();
        self.send(number, Message::Landed { whole: true })?;
        if in_place { self.on_answer(site, number, Ok(())) } else { Ok(()) }
    }

    pub fn on_answer(
        &mut self,
        site: &mut Site,
        number: u64,
        answer: Result<(), String>,
    ) -> Result<()> {
        self.asking.answered(number, site.clock.now());
        if let Some(active) = self.asking.remove(number) {
            let session = &active.exchange.session;
            match answer.map_err(|reason| Error::Peer(format!("{session} refused: {reason}"))) {
                Ok(()) if !active.exchange.is_given_up() => self.unpack(site, active),
                result => active.end(result),
            }
        }
        self.fill_windows(site)
    }

    /// Ends an exchange that has succeeded, once a pull's slot has been emptied.
    fn unpack(&self, site: &Site, mut active: Active) {
        let priority = active.exchange.terms.priority;
        let (Task::Pull(Wire { local: Local::Slot(copies, device), .. }), Some(slot)) =
            (&mut active.exchange.task, active.slot.take())
        else {
            return active.end(Ok(()));
        };
        let copies = std::mem::take(copies);
        let device = device.take();
        let later = Later::new(site, &self.name);
        let done = move |result, slot| {
            let Active { place, exchange, .. } = active;
            drop((slot, place));
            later.then(Link::fill_windows);
            exchange.end(result);
        };
        // SAFETY: `Exchange::new`'s caller vouches for the copies until the reply, which `done` owns.
        unsafe { site.slots.copy(copies, (slot, End::Src), device, priority, done) }
    }
}
