//! The connection with one other agent, over which either side may ask and serve.
//!
//! An error from a method here means that the connection is gone. Nothing can then be written
//! through it, so all that was lent is free again. Only a failed send shows that: any other failure
//! ends just its exchange, since the peer may be alive and still writing.

use super::ask::Asking;
use super::engine::Site;
use super::message::{Envelope, Message};
use super::pieces;
use super::regions::{Described, Region, Registered, for_each_list};
use super::serve::Serving;
use crate::error::{Error, Result, bail};
use crate::sys::disk::Direction;
use crate::sys::nixl::Flight;
use crate::transfer::plan::Strided;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A peer that is waited for and says nothing is pinged after this, and then ever more seldom.
const FIRST_PING: Duration = Duration::from_millis(50);
const RAREST_PING: Duration = Duration::from_secs(5);
const CLOSED: &str = "its context was released";

pub struct Link {
    pub name: String,
    /// NIXL's description of how to connect.
    connection: Vec<u8>,
    /// These come before what they read, so that they are dropped first.
    writes: Vec<Write>,
    pub asking: Asking,
    pub serving: Serving,
    epoch: u64,
    pub their_epoch: Option<u64>,
    /// The regions whose descriptions the other side has.
    described: HashSet<u64>,
    /// An error once NIXL has refused a description of the peer's, and so may hold a stale one.
    learned: Result<()>,
    last_heard: Instant,
    last_ping: Instant,
}

/// What a write is part of.
pub enum Purpose {
    /// One of our exchanges, which keeps the source.
    Push(u64),
    /// One of theirs, of that epoch, with what keeps the source.
    Pull(u64, Option<u64>, #[allow(dead_code)] Box<dyn Send>),
}

struct Write {
    flights: Vec<Flight>,
    result: Result<()>,
    purpose: Purpose,
}

impl Link {
    pub fn new(name: String, connection: Vec<u8>, epoch: u64) -> Self {
        let ((writes, asking, serving, their_epoch, described), now) =
            (Default::default(), Instant::now());
        Self {
            name,
            connection,
            writes,
            asking,
            serving,
            epoch,
            their_epoch,
            described,
            learned: Ok(()),
            last_heard: now,
            last_ping: now,
        }
    }

    pub fn send(&self, site: &Site, exchange: u64, message: Message) -> Result<()> {
        let envelope = Envelope { epoch: self.epoch, exchange, message };
        pieces::send(&envelope, |bytes| site.agent.send(&self.name, bytes))
    }

    pub fn receive(
        &mut self,
        site: &mut Site,
        Envelope { epoch, exchange, message }: Envelope,
    ) -> Result<()> {
        // What is left of a closed connection can arrive after the start of the next.
        if self.their_epoch.is_some_and(|known| epoch < known) {
            return Ok(());
        }
        if self.their_epoch.replace(epoch).is_some_and(|known| known != epoch) {
            self.described.clear();
            self.serving = Serving::default();
            self.asking.restart();
            // Whatever ended their endpoint may have broken ours, and they will describe their memory again.
            site.agent.forget(&self.name);
            site.agent.learn(&self.name, &self.connection)?;
            self.learned = Ok(());
        }
        self.last_heard = Instant::now();
        match message {
            Message::Closing if self.writes.is_empty() => bail!(Peer, "{CLOSED}"),
            // Ours go on reading their sources until they land, or the connection fails.
            Message::Closing => {
                self.serving = Serving::default();
                self.asking.abandon(CLOSED);
                Ok(())
            }
            Message::Grant(regions) => self.on_grant(site, exchange, regions),
            Message::Answer(result) => self.on_answer(site, exchange, result),
            asked => self.serve(site, exchange, asked),
        }
    }

    /// Our regions, as the other side needs them.
    pub fn lend(&mut self, regions: &[Arc<Registered>]) -> Vec<Described> {
        let describe = |known: &Arc<Registered>| Described {
            region: known.region.clone(),
            description: self.described.insert(known.serial).then(|| known.description.clone()),
        };
        regions.iter().map(describe).collect()
    }

    /// The other side's regions, made known to NIXL. It sends each description once, so this is
    /// called for every loan, used or not.
    pub fn borrow(&mut self, site: &Site, lent: Vec<Described>) -> Result<Vec<Region>> {
        // Once NIXL has been given a description for a broken connection, it never connects to that agent again.
        if lent.iter().any(|lent| lent.description.is_some()) {
            self.send(site, 0, Message::Ping)?;
        }
        let learned = lent
            .iter()
            .flat_map(|lent| &lent.description)
            .try_for_each(|description| site.agent.learn(&self.name, description));
        self.learned = self.learned.clone().and(learned);
        Ok(lent.into_iter().map(|lent| lent.region).collect())
    }

    /// # Safety
    /// `purpose` keeps the memory of `from` valid until it is told of the write's end.
    pub unsafe fn write(
        &mut self,
        site: &Site,
        copies: &[Strided],
        from: &[Arc<Registered>],
        to: &[Region],
        purpose: Purpose,
    ) {
        let (from, mut flights): (Vec<_>, _) =
            (from.iter().map(|known| known.region.clone()).collect(), Vec::new());
        let result = for_each_list(copies, [&from, to], |runs| {
            self.learned.clone()?;
            // SAFETY: the runs are within `from`, and within what the other side has lent.
            unsafe { site.agent.post(Direction::Write, runs, &self.name) }
                .map(|flight| flights.push(flight))
        });
        self.writes.push(Write { flights, result, purpose });
    }

    /// Returns whether a write has ended.
    pub fn advance(&mut self, site: &mut Site) -> Result<bool> {
        for write in &mut self.writes {
            write.flights.retain(|flight| {
                !flight.has_landed().map_err(|error| write.result = Err(error)).unwrap_or(true)
            });
        }
        let landed: Vec<_> = self.writes.extract_if(.., |write| write.flights.is_empty()).collect();
        let any = !landed.is_empty();
        for Write { purpose, result, .. } in landed {
            match purpose {
                Purpose::Push(exchange) => self.on_pushed(site, exchange, result)?,
                Purpose::Pull(exchange, epoch, _) if epoch == self.their_epoch => {
                    self.answer(site, exchange, result)?
                }
                Purpose::Pull(..) => {}
            }
        }
        Ok(any)
    }

    pub fn tick(&mut self, site: &mut Site) -> Result<()> {
        self.keep_deadlines(site)?;
        let pause = (self.last_heard.elapsed() / 4).clamp(FIRST_PING, RAREST_PING);
        if self.is_busy() && self.last_ping.max(self.last_heard).elapsed() >= pause {
            self.last_ping = Instant::now();
            self.send(site, 0, Message::Ping)?;
        }
        Ok(())
    }

    pub fn is_busy(&self) -> bool {
        !self.writes.is_empty() || self.asking.is_busy() || self.serving.is_busy()
    }

    pub fn is_unused(&self) -> bool {
        !self.is_busy() && !self.asking.has_greeted() && !self.serving.has_guest
    }

    /// The link is dropped next, which fails its exchanges.
    pub fn fail(&mut self, site: &Site, error: &Error) {
        self.asking.lose_sessions(error);
        self.writes.clear();
        site.agent.forget(&self.name);
    }

    /// A peer on this machine can write to us even after the agent is gone. So what is still lent, or
    /// still being read, is never freed.
    pub fn close(mut self, site: &mut Site, reason: &str) {
        self.asking.lose_sessions(reason);
        self.asking.give_up_on_lost();
        if self.writes.is_empty() {
            let _ = self.send(site, 0, Message::Closing);
        }
        if self.is_busy() {
            self.writes.iter_mut().for_each(|write| write.flights.clear());
            std::mem::forget(self);
        }
    }
}
