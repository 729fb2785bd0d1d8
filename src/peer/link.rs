//! The connection with one other agent, over which either side may ask and serve.
//!
//! An error from a method here means that the connection is gone. It is the only one that the two agents
//! will ever have, so nothing can then be written through it, and all that was lent is free again. Only a
//! failed send shows that: any other failure ends just its exchange, since the peer may still be writing.
//! A link that nobody uses is kept for the next import.

use super::agent::{Agent, PendingIo};
use super::asking::Asking;
use super::engine::Site;
use super::message::{Envelope, Message};
use super::ports::Port;
use super::regions::{Described, Registered};
use super::serve::Serving;
use crate::error::{Error, Result, bail};
use crate::nixl::{Region, for_each_list};
use crate::plan::Strided;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A peer that is waited for and says nothing is pinged after this, and then ever more seldom.
const FIRST_PING: Duration = Duration::from_millis(50);
const RAREST_PING: Duration = Duration::from_secs(5);
const CLOSED: &str = "its context was released";

pub struct Link {
    pub name: String,
    /// The number of our port, and its agent.
    pub port: u64,
    agent: Arc<Agent>,
    /// These come before what they read, so that they are dropped first.
    writes: Vec<Write>,
    pub asking: Asking,
    pub serving: Serving,
    /// Whether the peer has ever spoken.
    heard: bool,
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
    /// One of theirs, with what keeps the source.
    Pull(u64, #[allow(dead_code)] Box<dyn Send>),
}

struct Write {
    flights: Vec<PendingIo>,
    result: Result<()>,
    purpose: Purpose,
}

impl Link {
    /// `port` has that number, and has connected.
    pub fn new(name: String, number: u64, port: &Port) -> Self {
        let ((writes, asking, serving, described), now) = (Default::default(), Instant::now());
        Self {
            name,
            port: number,
            agent: port.agent.clone(),
            writes,
            asking,
            serving,
            heard: false,
            described,
            learned: Ok(()),
            last_heard: now,
            last_ping: now,
        }
    }

    pub fn send(&self, exchange: u64, message: Message) -> Result<()> {
        self.agent.send(&self.name, &Envelope { exchange, message }.to_bytes()?)
    }

    /// Fails unless it is worth another greeting. UCX can lose the start of a connection, and then queues
    /// messages for ever.
    pub fn check(&mut self) -> Result<()> {
        if !self.heard && self.asking.has_given_up() {
            self.asking.turn_greetings_away();
            bail!(Peer, "it did not answer");
        }
        self.send(0, Message::Ping)
    }

    pub fn receive(
        &mut self,
        site: &mut Site,
        Envelope { exchange, message }: Envelope,
    ) -> Result<()> {
        self.heard = true;
        if !matches!(message, Message::Ping) {
            self.last_heard = Instant::now();
        }
        match message {
            Message::Ping => Ok(()),
            Message::TriedBefore => {
                self.asking.turn_greetings_away();
                bail!(Peer, "it has dropped the connection")
            }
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
    pub fn borrow(&mut self, lent: Vec<Described>) -> Vec<Region> {
        let learned = lent
            .iter()
            .flat_map(|lent| &lent.description)
            .try_for_each(|description| self.agent.learn(&self.name, description));
        self.learned = self.learned.clone().and(learned);
        lent.into_iter().map(|lent| lent.region).collect()
    }

    /// # Safety
    /// `purpose` keeps the memory of `from` valid until it is told of the write's end.
    pub unsafe fn write(
        &mut self,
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
            unsafe { self.agent.write(runs, &self.name) }.map(|flight| flights.push(flight))
        });
        self.writes.push(Write { flights, result, purpose });
    }

    /// Returns whether a write has ended.
    pub fn advance(&mut self, site: &mut Site) -> Result<bool> {
        for write in &mut self.writes {
            write.flights.retain(|flight| {
                !flight.has_ended().map_err(|error| write.result = Err(error)).unwrap_or(true)
            });
        }
        let landed: Vec<_> = self.writes.extract_if(.., |write| write.flights.is_empty()).collect();
        let any = !landed.is_empty();
        for Write { purpose, result, .. } in landed {
            match purpose {
                Purpose::Push(exchange) => self.on_pushed(site, exchange, result)?,
                Purpose::Pull(exchange, _) => self.answer(exchange, result)?,
            }
        }
        Ok(any)
    }

    /// `cancels` says that a request may have been cancelled since the last tick.
    pub fn tick(&mut self, site: &mut Site, cancels: bool) -> Result<()> {
        self.asking.keep_deadlines(site.clock.last_look(), cancels);
        self.fill_windows(site)?;
        let pause = (self.last_heard.elapsed() / 4).clamp(FIRST_PING, RAREST_PING);
        if self.is_busy() && self.last_ping.max(self.last_heard).elapsed() >= pause {
            self.last_ping = Instant::now();
            self.send(0, Message::Ping)?;
        }
        Ok(())
    }

    pub fn is_busy(&self) -> bool {
        !self.writes.is_empty() || self.asking.is_busy() || self.serving.is_busy()
    }

    /// The link is dropped next, which fails its exchanges.
    pub fn fail(&mut self, error: &Error) {
        self.asking.lose_sessions(error);
        self.writes.clear();
        self.agent.forget(&self.name);
    }

    /// A peer on this machine can write to us even after the agent is gone. So what is still lent, or
    /// still being read, is never freed.
    pub fn close(mut self, reason: &str) {
        self.asking.lose_sessions(reason);
        self.asking.give_up_on_unwanted();
        if self.writes.is_empty() {
            let _ = self.send(0, Message::Closing);
        }
        if self.is_busy() {
            self.writes.iter_mut().for_each(|write| write.flights.clear());
            std::mem::forget((self.writes, self.asking, self.serving));
        }
    }
}
