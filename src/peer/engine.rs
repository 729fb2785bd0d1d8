//! The thread that makes every NIXL call for peers, and keeps every deadline.

use super::address::Address;
use super::clock::Clock;
use super::exchange::{Exchange, Greeting, Task};
use super::inbox::Inbox;
use super::link::Link;
use super::mailbox;
use super::mailbox::{Commands, Mailbox};
use super::message::{Envelope, Message};
use super::ports::{PUBLIC, Port, Ports};
use super::serve::Export;
use super::slots::Slots;
use crate::error::{Result, bail, catch_panic};
use crate::staging::{PeerBuffer, SlotWaiter};
use crate::sync::Pace;
use crate::sys::cuda::Device;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// NIXL cannot wake a thread, so with it this one polls. The longest nap is how late an idle context then is to
/// answer, and costs well under 1% of a core.
const PACE: Pace = Pace { spin: Duration::from_millis(1), shortest_nap: Duration::from_micros(20) };
const LONGEST_NAP: Duration = Duration::from_millis(8);
/// How often deadlines are looked at.
const TICK: Duration = Duration::from_millis(10);
/// How long a closing context waits for the exchanges that it is serving.
const CLOSING_GRACE: Duration = Duration::from_secs(1);
const MAX_LINKS: usize = 4096;

/// A step to take on a link once another thread has done its part, if it still has that name.
pub struct Later {
    mailbox: Mailbox,
    link: String,
}

impl Later {
    pub fn new(site: &Site, link: &str) -> Self {
        Self { mailbox: site.mailbox.clone(), link: link.to_owned() }
    }

    pub fn then(self, step: impl FnOnce(&mut Link, &mut Site) -> Result<()> + Send + 'static) {
        let Self { mailbox, link } = self;
        mailbox.send(move |engine| _ = engine.with_link(&link, step));
    }
}

/// What all links share.
pub struct Site {
    pub clock: Clock,
    pub exports: HashMap<u64, Export>,
    pub slots: Arc<Slots>,
    pub waiting: Vec<SlotWaiter<PeerBuffer>>,
    pub inbox: Arc<Inbox>,
    pub mailbox: Mailbox,
    pub device: Option<Arc<Device>>,
    /// Since when the context has been closing.
    pub closing: Option<Instant>,
    serials: u64,
    ports: Ports,
}

impl Site {
    pub fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    pub fn port(&mut self, number: u64) -> &mut Port {
        self.ports.get_mut(&number).expect("a port outlives its links")
    }
}

/// The next tick drops a port that is not.
fn is_needed(port: u64, links: &HashMap<String, Link>) -> bool {
    port == PUBLIC || links.values().any(|link| link.port == port)
}

pub struct PeerThread {
    /// By the other agent's name.
    links: HashMap<String, Link>,
    commands: Commands,
    /// Whether a request has been cancelled since the last tick.
    cancels: bool,
    pub site: Site,
}

impl PeerThread {
    pub fn new(
        public: Port,
        device: Option<Arc<Device>>,
        slots: Arc<Slots>,
        inbox: Arc<Inbox>,
    ) -> Result<(Self, Mailbox)> {
        let (links, exports, closing, serials) = Default::default();
        let (mailbox, commands) = mailbox::open()?;
        let site = Site {
            clock: Clock::start(),
            exports,
            slots,
            waiting: Vec::new(),
            inbox,
            mailbox: mailbox.clone(),
            device,
            closing,
            serials,
            ports: Ports::from([(PUBLIC, public)]),
        };
        Ok((Self { links, commands, cancels: false, site }, mailbox))
    }

    /// However this ends, every exchange that is left fails as it is dropped.
    pub fn run(mut self) {
        let device = self.site.device.clone();
        let _current = device.as_ref().map(|device| device.enter());
        let reason = catch_panic(|| self.serve())
            .map_or_else(|error| error.to_string(), |()| "this context was released".into());
        std::mem::take(&mut self.links).into_values().for_each(|link| link.close(&reason));
        drop(self);
    }

    pub fn close(&mut self) {
        self.site.closing = Some(Instant::now());
    }

    pub fn note_cancel(&mut self) {
        self.cancels = true;
    }

    fn serve(&mut self) -> Result<()> {
        let (mut last_news, mut last_tick) = (Instant::now(), Instant::now());
        while self.site.closing.is_none_or(|since| {
            since.elapsed() < CLOSING_GRACE && self.links.values().any(Link::is_busy)
        }) {
            let mut news = false;
            while let Some(command) = self.commands.take() {
                command(self);
                news = true;
            }
            self.site.clock.step();
            let mut received = Vec::new();
            for (number, port) in &self.site.ports {
                received
                    .extend(port.agent.receive()?.into_iter().map(|message| (*number, message)));
            }
            for (port, (sender, bytes)) in received {
                // A message that cannot be read is from no kvlift of this version, and gets no answer.
                if let Ok(envelope) = postcard::from_bytes::<Envelope>(&bytes) {
                    news |= !matches!(envelope.message, Message::Ping);
                    self.receive(port, &sender, envelope);
                }
            }
            self.for_each_link(|link, site| link.advance(site).map(|landed| news |= landed));
            if last_tick.elapsed() >= TICK {
                last_tick = Instant::now();
                self.tick();
            }
            self.site.hand_out_slots();
            if news {
                last_news = Instant::now();
            }
            match PACE.nap(last_news.elapsed()) {
                Some(nap) if self.rest(nap.min(LONGEST_NAP)) => last_news = Instant::now(),
                Some(_) => {}
                None => std::thread::yield_now(),
            }
        }
        Ok(())
    }

    /// Sleeps for `nap`, or with nothing under way for as long as the transport allows. Returns whether
    /// a command came, and was run.
    fn rest(&mut self, nap: Duration) -> bool {
        let Site { ports, waiting, closing, .. } = &self.site;
        let agents: Option<Vec<_>> = ports.values().map(|port| port.agent.to_sleep_on()).collect();
        let command = if let Some(agents) = agents {
            let is_busy = closing.is_some()
                || !waiting.is_empty()
                || self.links.values().any(Link::is_busy)
                || ports.keys().any(|number| !is_needed(*number, &self.links));
            self.commands.sleep_on(&agents, is_busy.then_some(nap))
        } else {
            self.commands.wait(nap)
        };
        command.map(|command| command(self)).is_some()
    }

    fn tick(&mut self) {
        let cancels = std::mem::take(&mut self.cancels);
        self.for_each_link(|link, site| link.tick(site, cancels));
        self.site.ports.retain(|number, port| {
            port.regions.drop_unowned();
            is_needed(*number, &self.links)
        });
    }

    /// An error from `step` is its connection's, and ends the link.
    fn for_each_link(&mut self, mut step: impl FnMut(&mut Link, &mut Site) -> Result<()>) {
        self.links.retain(|_, link| {
            step(link, &mut self.site).map_err(|error| link.fail(&error)).is_ok()
        });
    }

    /// As `for_each_link`. Returns whether the link was there, and still is.
    pub fn with_link(
        &mut self,
        name: &str,
        step: impl FnOnce(&mut Link, &mut Site) -> Result<()>,
    ) -> bool {
        let Some(link) = self.links.get_mut(name) else { return false };
        let failed = step(link, &mut self.site).map_err(|error| link.fail(&error)).is_err();
        if failed {
            self.links.remove(name);
        }
        !failed
    }

    fn connect(&mut self, port: u64, name: &str, address: &Address) -> Result<()> {
        // Peers that died while idle come to light here, so that they cannot pile up.
        self.for_each_link(|link, _| link.send(0, Message::Ping));
        if self.links.len() >= MAX_LINKS {
            bail!(Busy, "this context has {MAX_LINKS} peers, which is the limit");
        }
        self.site.port(port).connect(name, address)?;
        self.links.insert(name.to_owned(), Link::new(name.to_owned(), port, self.site.port(port)));
        Ok(())
    }

    fn receive(&mut self, port: u64, sender: &str, envelope: Envelope) {
        if self.links.get(sender).is_none_or(|link| link.port != port) {
            let (Message::Hello(address), PUBLIC) = (&envelope.message, port) else { return };
            if self.site.port(port).has_tried(sender, address) {
                let _ = self.site.port(port).turn_away(sender, address);
                return;
            } else if self.connect(port, sender, address).is_err() {
                return;
            }
        }
        self.with_link(sender, |link, site| link.receive(site, envelope));
    }

    pub fn submit(&mut self, mut exchange: Exchange) {
        let session = exchange.session.clone();
        if let Task::Greet(Greeting { address, spare }) = &mut exchange.task {
            let spare = spare.take().map(|spare| (self.site.next_serial(), spare));
            let fresh = spare.as_ref().map(|(number, _)| *number);
            self.site.ports.extend(spare);
            if !self.with_link(&session.agent, |link, _| link.check()) {
                let untried = self
                    .site
                    .ports
                    .iter()
                    .find(|(_, port)| !port.has_tried(&session.agent, address));
                let Some(port) = fresh.or(untried.map(|(number, _)| *number)) else {
                    return exchange.ask_for_another_agent();
                };
                self.connect(port, &session.agent, address)
                    .unwrap_or_else(|error| drop(session.lose(error)));
            }
        }
        // With no link the exchange is dropped, which fails it.
        self.with_link(&session.agent, |link, site| link.submit(site, exchange));
    }
}
