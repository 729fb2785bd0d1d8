//! Our side of the exchanges that we start.
//!
//! One that is given up on is reported at once, but stays here until the peer has answered or its
//! connection is gone, and keeps the memory that may be touched until then.

use super::engine::{Later, Site};
use super::link::{Link, Purpose};
use super::message::{Message, Packing};
use super::ports::Port;
use super::regions::{Described, Region, Registered};
use super::slots::{OnDevice, Slot};
use crate::error::{Error, Result};
use crate::memory::{PoolUse, Session};
use crate::peer::{Address, Notification};
use crate::sys::priority::{Priority, PriorityQueue};
use crate::transfer::plan::{End, Strided};
use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// The most chunks that one link has asked for at a time.
pub const WINDOW: usize = 8;

pub struct Exchange {
    // The memory is let go before anyone is told of the end.
    pub(super) task: Task,
    pub(super) session: Arc<Session>,
    priority: Priority,
    timeout: Duration,
    since: Instant,
    reply: Reply,
}

pub enum Task {
    Greet(Greeting),
    Notify(Notification),
    Push(Wire),
    Pull(Wire),
}

pub struct Greeting {
    pub address: Address,
    /// For when each of our agents has tried it before.
    pub spare: Option<Port>,
}

/// A chunk's way between this process and a peer's pool.
pub struct Wire {
    pub pool: u64,
    /// What NIXL writes.
    pub copies: Vec<Strided>,
    /// Between the owner's slot and its pool, unless NIXL touches that in place.
    pub at_owner: Option<Packing>,
    pub local: Local,
}

/// What NIXL touches in this process.
pub enum Local {
    Pool(PoolUse),
    /// A source only: it is reused even if a write from it is given up on.
    Staging(Arc<dyn Send + Sync>, Range<u64>),
    /// A slot of the exchange's own, which these copies fill for a push, or empty once all of a pull
    /// has arrived. It is on the GPU if their other end is.
    Slot(Vec<Strided>, Option<OnDevice>),
}

pub struct Failure {
    pub error: Error,
    /// Lives for as long as the chunk's destination may still be written.
    pub unsettled: Weak<()>,
}

/// Is sent once: at the latest when it is dropped, as a failure.
struct Reply {
    session: Arc<Session>,
    done: Option<Done>,
}

type Done = Box<dyn FnOnce(Result<(), Failure>) + Send>;

impl Reply {
    fn send(&mut self, result: Result<()>, unsettled: Weak<()>) {
        if let Some(done) = self.done.take() {
            done(result.map_err(|error| Failure { error, unsettled }));
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.done.is_some() {
            self.send(Err(self.session.lose("the connection is gone")), Weak::new());
        }
    }
}

impl Exchange {
    /// `done` is brief, and calls no CUDA.
    ///
    /// # Safety
    /// The local ends of a wire's copies lie within its `local`, and fit any slot on their way.
    /// The other end of a slot's copies is in their device pool, or else is host memory that is valid
    /// until `done`; nothing else writes it until then.
    pub unsafe fn new(
        session: Arc<Session>,
        task: Task,
        priority: Priority,
        timeout: Duration,
        done: impl FnOnce(Result<(), Failure>) + Send + 'static,
    ) -> Self {
        let reply = Reply { session: session.clone(), done: Some(Box::new(done)) };
        Self { task, session, priority, timeout, since: Instant::now(), reply }
    }

    fn end(self, result: Result<()>) {
        let Self { task, mut reply, .. } = self;
        drop(task);
        reply.send(result, Weak::new());
    }

    /// Ends a greeting with `Error::Busy`, which no other end of one has. Its session is not lost.
    pub(super) fn ask_for_another_agent(self) {
        let error = Error::Busy(format!("every agent of ours has tried {} before", self.session));
        self.end(Err(error));
    }

    /// `None` unless it is a chunk.
    fn local(&self) -> Option<&Local> {
        match &self.task {
            Task::Push(wire) | Task::Pull(wire) => Some(&wire.local),
            Task::Greet(_) | Task::Notify(_) => None,
        }
    }
}

struct Asked {
    slot: Option<Slot>,
    exchange: Exchange,
    /// Present while the peer may write the destination with no further word from us.
    unsettled: Option<Arc<()>>,
    writing: bool,
}

#[derive(Default)]
pub struct Asking {
    /// Those that have greeted the peer.
    sessions: Vec<Weak<Session>>,
    waiting: PriorityQueue<Exchange>,
    asked: HashMap<u64, Asked>,
    /// Each pull that has been answered has a share of this, until its slot is empty.
    unpacking: Arc<()>,
}

impl Asking {
    fn chunks_in_flight(&self) -> usize {
        let asked = self.asked.values().filter(|asked| asked.exchange.local().is_some());
        asked.count() + Arc::strong_count(&self.unpacking) - 1
    }

    pub fn is_busy(&self) -> bool {
        !self.asked.is_empty() || self.waiting.peek().is_some()
    }

    /// Whether something was asked whose answer nobody waits for any more.
    pub fn has_given_up(&self) -> bool {
        self.asked.values().any(|asked| asked.exchange.reply.done.is_none())
    }

    pub fn lose_sessions(&self, reason: impl Display) {
        self.sessions
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|session| drop(session.lose(&reason)));
    }

    pub fn give_up_on_lost(&mut self) {
        self.waiting.retain(|exchange| exchange.session.check().is_ok());
        for Asked { exchange, unsettled, .. } in self.asked.values_mut() {
            if let Err(error) = exchange.session.check() {
                exchange
                    .reply
                    .send(Err(error), unsettled.as_ref().map_or_else(Weak::new, Arc::downgrade));
            }
        }
    }

    /// The peer will neither answer nor write any more.
    pub fn abandon(&mut self, reason: &str) {
        self.lose_sessions(reason);
        self.asked.retain(|_, asked| asked.writing);
        self.give_up_on_lost();
    }

    pub fn turn_greetings_away(&mut self) {
        for (_, Asked { exchange, .. }) in
            self.asked.extract_if(|_, asked| matches!(asked.exchange.task, Task::Greet(_)))
        {
            self.sessions.retain(|session| session.as_ptr() != Arc::as_ptr(&exchange.session));
            exchange.ask_for_another_agent();
        }
    }

    pub fn keep_deadlines(&mut self) {
        let all =
            self.asked.values_mut().map(|asked| &mut asked.exchange).chain(self.waiting.iter_mut());
        for Exchange { session, timeout, .. } in
            all.filter(|exchange| exchange.since.elapsed() > exchange.timeout)
        {
            session.lose(format_args!("it did not answer within {timeout:?}"));
        }
        self.give_up_on_lost();
        self.sessions
            .retain(|session| session.upgrade().is_some_and(|session| session.check().is_ok()));
    }
}

fn regions_of(
    site: &mut Site,
    port: u64,
    local: &Local,
    slot: Option<&Slot>,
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
        if exchange.local().is_none() {
            return self.ask(site, exchange);
        }
        self.asking.waiting.push(exchange.priority, exchange);
        self.fill_window(site)
    }

    fn fill_window(&mut self, site: &mut Site) -> Result<()> {
        while self.asking.waiting.peek().is_some()
            && self.asking.chunks_in_flight() < WINDOW
            && let Some(exchange) = self.asking.waiting.pop()
        {
            self.ask(site, exchange)?;
        }
        Ok(())
    }

    fn ask(&mut self, site: &mut Site, mut exchange: Exchange) -> Result<()> {
        exchange.since = Instant::now();
        let (number, local) = (site.next_serial(), exchange.local());
        let slot = match local {
            Some(Local::Slot(_, Some((gpu, _)))) => {
                // Making one can wait for a stream that waits for this thread.
                let later = Later::new(site, &self.name);
                site.with_slot(Some(gpu.clone()), true, move |slot| {
                    later.then(move |link, site| {
                        link.begin(site, number, slot.map(Some))
                            .and_then(|()| link.fill_window(site))
                    })
                });
                None
            }
            Some(Local::Slot(_, None)) => Some(site.slots.pageable().map(Some)),
            _ => Some(Ok(None)),
        };
        self.asking
            .asked
            .insert(number, Asked { slot: None, exchange, unsettled: None, writing: false });
        slot.map_or(Ok(()), |slot| self.begin(site, number, slot))
    }

    /// Sends an exchange's first message, once it has any slot that it needs.
    fn begin(&mut self, site: &mut Site, number: u64, slot: Result<Option<Slot>>) -> Result<()> {
        let Some(mut asked) = self.asking.asked.remove(&number) else { return Ok(()) };
        let message = asked.exchange.session.check().and(slot).and_then(|slot| {
            asked.slot = slot;
            self.first_message(site, &mut asked)
        });
        match message {
            Ok(message) => {
                self.asking.asked.insert(number, asked);
                self.send(number, message)
            }
            Err(error) => {
                asked.exchange.end(Err(error));
                Ok(())
            }
        }
    }

    fn first_message(&mut self, site: &mut Site, asked: &mut Asked) -> Result<Message> {
        Ok(match &mut asked.exchange.task {
            Task::Greet(_) => {
                self.asking.sessions.push(Arc::downgrade(&asked.exchange.session));
                Message::Hello(site.port(self.port).address.clone())
            }
            Task::Notify(notification) => Message::Notify(std::mem::take(notification)),
            Task::Push(Wire { pool, at_owner, local, .. }) => {
                regions_of(site, self.port, local, asked.slot.as_ref())?;
                Message::Push { pool: *pool, scatter: at_owner.clone() }
            }
            Task::Pull(Wire { pool, copies, at_owner, local }) => {
                match &asked.slot {
                    Some(slot) => {
                        copies.iter_mut().for_each(|copy| copy.dst.shift(slot.range.start))
                    }
                    None => asked.unsettled = Some(Arc::default()),
                }
                let into = self.lend(&regions_of(site, self.port, local, asked.slot.as_ref())?);
                Message::Pull {
                    pool: *pool,
                    gather: at_owner.take(),
                    wire: std::mem::take(copies),
                    into,
                }
            }
        })
    }

    pub fn on_grant(&mut self, site: &mut Site, number: u64, lent: Vec<Described>) -> Result<()> {
        let to = self.borrow(lent);
        let wanted = self
            .asking
            .asked
            .get_mut(&number)
            .filter(|asked| asked.exchange.session.check().is_ok() && !asked.writing);
        let Some(Asked {
            exchange: Exchange { task: Task::Push(wire), priority, .. },
            slot,
            unsettled,
            writing,
        }) = wanted
        else {
            return self.withdraw(site, number);
        };
        match (&wire.at_owner, &to[..]) {
            (Some(_), [slot]) => {
                wire.copies.iter_mut().for_each(|copy| copy.dst.shift(slot.range.start))
            }
            _ => *unsettled = Some(Arc::default()),
        }
        *writing = true;
        let (Local::Slot(copies, device), Some(slot)) = (&mut wire.local, slot.take()) else {
            return self.push(site, number, &to, Ok(None));
        };
        wire.copies.iter_mut().for_each(|copy| copy.src.shift(slot.range.start));
        let later = Later::new(site, &self.name);
        let done = move |packed: Result<()>, slot| {
            later.then(move |link, site| link.push(site, number, &to, packed.map(|()| Some(slot))))
        };
        // SAFETY: `Exchange::new`'s caller vouches for the copies, and `device` keeps their source.
        // That may be rewritten once the exchange is given up on, but `push` then drops the bytes.
        unsafe {
            site.slots.copy(
                std::mem::take(copies),
                (slot, End::Dst),
                device.take(),
                *priority,
                done,
            )
        };
        Ok(())
    }

    /// Writes a chunk that has been granted, from its slot if it was packed into one.
    fn push(
        &mut self,
        site: &mut Site,
        number: u64,
        to: &[Region],
        packed: Result<Option<Slot>>,
    ) -> Result<()> {
        let Some(Asked {
            exchange: Exchange { task: Task::Push(wire), session, .. }, slot, ..
        }) = self.asking.asked.get_mut(&number)
        else {
            return Ok(());
        };
        // A session that was lost during the packing may have lost its grant too.
        let from = session.check().and(packed).and_then(|packed| {
            *slot = packed;
            regions_of(site, self.port, &wire.local, slot.as_ref())
        });
        let copies = std::mem::take(&mut wire.copies);
        match from {
            // SAFETY: an exchange that is writing stays in `asked`, with its source, until `on_pushed`.
            Ok(from) => unsafe { self.write(&copies, &from, to, Purpose::Push(number)) },
            Err(error) => return self.on_pushed(site, number, Err(error)),
        }
        Ok(())
    }

    /// Gives a grant back, unused or of no more interest.
    fn withdraw(&mut self, site: &mut Site, number: u64) -> Result<()> {
        if self.asking.asked.get(&number).is_some_and(|asked| !asked.writing) {
            self.asking.asked.remove(&number);
        }
        self.send(number, Message::Landed { whole: false })?;
        self.fill_window(site)
    }

    pub fn on_pushed(&mut self, site: &mut Site, number: u64, written: Result<()>) -> Result<()> {
        let Some(asked) = self.asking.asked.get_mut(&number) else { return Ok(()) };
        asked.writing = false;
        written.unwrap_or_else(|error| drop(asked.exchange.session.lose(error)));
        // The source may have been reused since, so the owner must not scatter this.
        if asked.exchange.session.check().is_err() {
            return self.withdraw(site, number);
        }
        let in_place = asked.unsettled.replace(Arc::default()).is_some();
        self.send(number, Message::Landed { whole: true })?;
        if in_place { self.on_answer(site, number, Ok(())) } else { Ok(()) }
    }

    pub fn on_answer(
        &mut self,
        site: &mut Site,
        number: u64,
        answer: Result<(), String>,
    ) -> Result<()> {
        if self.asking.asked.get(&number).is_some_and(|asked| !asked.writing)
            && let Some(Asked { slot, mut exchange, .. }) = self.asking.asked.remove(&number)
        {
            // The peer is alive, so those that wait for their turn start their time afresh.
            self.asking.waiting.iter_mut().for_each(|waiting| waiting.since = Instant::now());
            let result = answer
                .map_err(|reason| Error::Peer(format!("{} refused: {reason}", exchange.session)));
            let wanted = result.is_ok() && exchange.reply.done.is_some();
            match (&mut exchange.task, slot) {
                (Task::Pull(Wire { local: Local::Slot(copies, device), .. }), Some(slot))
                    if wanted =>
                {
                    let (copies, device, priority) =
                        (std::mem::take(copies), device.take(), exchange.priority);
                    let (later, counted) =
                        (Later::new(site, &self.name), self.asking.unpacking.clone());
                    let done = |result, slot| {
                        drop((slot, counted));
                        later.then(Link::fill_window);
                        exchange.end(result);
                    };
                    // SAFETY: `Exchange::new`'s caller vouches for the copies until the reply.
                    unsafe { site.slots.copy(copies, (slot, End::Src), device, priority, done) }
                }
                _ => exchange.end(result),
            }
        }
        self.fill_window(site)
    }
}
