//! The thread that makes every NIXL call for peers, and keeps every deadline.

use super::ask::{Exchange, Task};
use super::link::Link;
use super::message::{Envelope, Message};
use super::pieces::Assembly;
use super::regions::Regions;
use super::serve::Export;
use super::slots::{Buffer, Slots};
use super::waiting::Waiter;
use crate::error::{Result, bail, catch_panic};
use crate::peer::Inbox;
use crate::sys::cuda::Device;
use crate::sys::nixl::Agent;
use crate::sys::poller::Pace;
use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// NIXL cannot wake a thread, so this one polls. The longest nap is how late an idle context is to
/// answer, and costs well under 1% of a core.
const PACE: Pace = Pace { spin: Duration::from_millis(1), shortest_nap: Duration::from_micros(20) };
const LONGEST_NAP: Duration = Duration::from_millis(8);
/// How often deadlines are looked at.
const TICK: Duration = Duration::from_millis(10);
/// How long a closing context waits for the exchanges that it is serving.
const CLOSING_GRACE: Duration = Duration::from_secs(1);
const MAX_LINKS: usize = 4096;

type Command = Box<dyn FnOnce(&mut Engine) + Send>;

/// Runs closures on the engine's thread. Once that has ended they are dropped.
#[derive(Clone)]
pub struct Mailbox(mpsc::Sender<Command>);

impl Mailbox {
    pub fn send(&self, command: impl FnOnce(&mut Engine) + Send + 'static) {
        let _ = self.0.send(Box::new(command));
    }
}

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

/// What all links share. The agent is last, so that it outlives what is registered with it.
pub struct Site {
    pub regions: Regions,
    pub exports: HashMap<u64, Export>,
    pub slots: Arc<Slots>,
    pub waiting: Vec<Waiter<Buffer>>,
    pub inbox: Arc<Inbox>,
    pub mailbox: Mailbox,
    pub connection: Arc<[u8]>,
    pub device: Option<Arc<Device>>,
    /// Since when the context has been closing.
    pub closing: Option<Instant>,
    serials: u64,
    pub agent: Agent,
}

impl Site {
    pub fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }
}

pub struct Engine {
    /// By the other agent's name.
    links: HashMap<String, Link>,
    assembly: Assembly,
    commands: mpsc::Receiver<Command>,
    pub site: Site,
}

impl Engine {
    pub fn new(
        agent: Agent,
        connection: Arc<[u8]>,
        device: Option<Arc<Device>>,
        slots: Arc<Slots>,
        inbox: Arc<Inbox>,
    ) -> (Self, Mailbox) {
        let ((sender, commands), (links, regions, exports, closing, serials)) =
            (mpsc::channel(), Default::default());
        let mailbox = Mailbox(sender);
        let site = Site {
            regions,
            exports,
            slots,
            waiting: Vec::new(),
            inbox,
            mailbox: mailbox.clone(),
            connection,
            device,
            closing,
            serials,
            agent,
        };
        (Self { links, assembly: Assembly::default(), commands, site }, mailbox)
    }

    /// However this ends, every exchange that is left fails as it is dropped.
    pub fn run(mut self) {
        let device = self.site.device.clone();
        let _current = device.as_ref().map(|device| device.enter());
        let reason = catch_panic(|| self.serve())
            .map_or_else(|error| error.to_string(), |()| "this context was released".into());
        std::mem::take(&mut self.links)
            .into_values()
            .for_each(|link| link.close(&mut self.site, &reason));
        drop(self);
    }

    pub fn close(&mut self) {
        self.site.closing = Some(Instant::now());
    }

    fn serve(&mut self) -> Result<()> {
        let (mut last_news, mut last_tick) = (Instant::now(), Instant::now());
        while self.site.closing.is_none_or(|since| {
            since.elapsed() < CLOSING_GRACE && self.links.values().any(Link::is_busy)
        }) {
            let mut news = false;
            while let Ok(command) = self.commands.try_recv() {
                command(self);
                news = true;
            }
            for (sender, bytes) in self.site.agent.receive()? {
                match self.assembly.take(&sender, &bytes) {
                    Some(Envelope { message: Message::Ping, .. }) => continue,
                    Some(envelope) => self.receive(&sender, envelope),
                    None => {}
                }
                news = true;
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
            match PACE
                .nap(last_news.elapsed())
                .map(|nap| self.commands.recv_timeout(nap.min(LONGEST_NAP)))
            {
                Some(Ok(command)) => {
                    command(self);
                    last_news = Instant::now();
                }
                Some(Err(_)) => {}
                None => std::thread::yield_now(),
            }
        }
        Ok(())
    }

    fn tick(&mut self) {
        self.for_each_link(Link::tick);
        for (name, _) in self.links.extract_if(|_, link| link.is_unused()) {
            self.site.agent.forget(&name);
        }
        self.assembly.forget_strangers(|name| self.links.contains_key(name));
        self.site.regions.drop_unowned();
        self.site.exports.retain(|_, export| export.is_live());
    }

    /// An error from `step` is its connection's, and ends the link.
    fn for_each_link(&mut self, mut step: impl FnMut(&mut Link, &mut Site) -> Result<()>) {
        self.links.retain(|_, link| {
            step(link, &mut self.site).map_err(|error| link.fail(&self.site, &error)).is_ok()
        });
    }

    /// As `for_each_link`. Returns whether the link was there, and still is.
    pub fn with_link(
        &mut self,
        name: &str,
        step: impl FnOnce(&mut Link, &mut Site) -> Result<()>,
    ) -> bool {
        let Some(link) = self.links.get_mut(name) else { return false };
        let failed =
            step(link, &mut self.site).map_err(|error| link.fail(&self.site, &error)).is_err();
        if failed {
            self.links.remove(name);
        }
        !failed
    }

    /// Keeps the link that there is, if its connection still works.
    fn connect(&mut self, name: &str, connection: &[u8]) -> Result<()> {
        if self.with_link(name, |link, site| link.send(site, 0, Message::Ping)) {
            return Ok(());
        }
        // Peers that died while idle come to light here, so that they cannot pile up.
        self.for_each_link(|link, site| link.send(site, 0, Message::Ping));
        if self.links.len() >= MAX_LINKS {
            bail!(Busy, "this context has {MAX_LINKS} peers, which is the limit");
        }
        self.site.agent.learn(name, connection)?;
        self.links.insert(
            name.to_owned(),
            Link::new(name.to_owned(), connection.to_vec(), self.site.next_serial()),
        );
        Ok(())
    }

    fn receive(&mut self, sender: &str, envelope: Envelope) {
        if let Message::Hello(connection) = &envelope.message
            && self.connect(sender, connection).is_err()
        {
            return;
        }
        self.with_link(sender, |link, site| link.receive(site, envelope));
    }

    pub fn submit(&mut self, exchange: Exchange) {
        let session = exchange.session.clone();
        if let Task::Greet(connection) = &exchange.task
            && let Err(error) = self.connect(&session.agent, connection)
        {
            session.lose(error);
        }
        // With no link the exchange is dropped, which fails it.
        self.with_link(&session.agent, |link, site| link.submit(site, exchange));
    }
}
