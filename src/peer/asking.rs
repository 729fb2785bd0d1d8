//! The exchanges that we have started with one peer, and their deadlines.
//!
//! One that is given up on is reported at once, but stays here until the peer has answered or its
//! connection is gone, and keeps the memory that may be touched until then.

use super::exchange::{Exchange, Task};
use super::window::{Place, Windows};
use crate::error::Error;
use crate::memory::Session;
use crate::request::PendingWrite;
use crate::staging::PeerSlot;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// An exchange that has left its queue.
pub struct Active {
    pub slot: Option<PeerSlot>,
    /// Present for a chunk.
    pub place: Option<Place>,
    pub exchange: Exchange,
}

impl Active {
    pub fn end(self, result: crate::error::Result<()>) {
        let Self { slot, place, exchange } = self;
        drop((slot, place));
        exchange.end(result);
    }
}

/// An exchange that waits for the peer.
pub struct Asked {
    pub active: Active,
    /// Present while the destination may be written with no further word from us.
    pub unsettled: Option<PendingWrite>,
    /// A push that the peer has granted. A cancel does not stop it.
    pub granted: bool,
    /// NIXL is reading its source.
    pub writing: bool,
    due: Duration,
}

#[derive(Default)]
pub struct Asking {
    pub windows: Windows,
    /// Those that have greeted the peer.
    sessions: Vec<Weak<Session>>,
    asked: HashMap<u64, Asked>,
    /// Nothing in `asked` is due before this.
    first_due: Duration,
    /// When the peer last answered, or else began to owe an answer.
    silent_since: Duration,
}

impl Asking {
    pub fn add_session(&mut self, session: &Arc<Session>) {
        self.sessions.retain(|session| session.strong_count() > 0);
        self.sessions.push(Arc::downgrade(session));
    }

    /// Starts the clock for an exchange whose first message is being sent.
    pub fn add(
        &mut self,
        number: u64,
        active: Active,
        unsettled: Option<PendingWrite>,
        now: Duration,
    ) {
        if self.asked.is_empty() {
            self.silent_since = now;
        }
        let due = now.saturating_add(active.exchange.terms.timeout);
        self.first_due = self.first_due.min(due);
        self.asked.insert(number, Asked { active, unsettled, granted: false, writing: false, due });
    }

    /// The exchange that the peer has just answered or taken a write of. Its time starts afresh.
    pub fn answered(&mut self, number: u64, now: Duration) -> Option<&mut Asked> {
        let asked = self.asked.get_mut(&number)?;
        self.silent_since = now;
        asked.due = now.saturating_add(asked.active.exchange.terms.timeout);
        Some(asked)
    }

    /// Takes an exchange out, unless NIXL is reading its source.
    pub fn remove(&mut self, number: u64) -> Option<Active> {
        self.asked.get(&number).filter(|asked| !asked.writing)?;
        self.asked.remove(&number).map(|asked| asked.active)
    }

    pub fn is_busy(&self) -> bool {
        !self.asked.is_empty() || !self.windows.is_empty()
    }

    /// Whether something was asked whose answer nobody waits for any more.
    pub fn has_given_up(&self) -> bool {
        self.asked.values().any(|asked| asked.active.exchange.is_given_up())
    }

    pub fn lose_sessions(&self, reason: impl Display) {
        self.sessions
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|session| drop(session.lose(&reason)));
    }

    /// Reports the exchanges whose peer is lost, and the cancelled ones that can write no pool.
    pub fn give_up_on_unwanted(&mut self) {
        self.windows.end_unwanted();
        for Asked { active, unsettled, granted, .. } in self.asked.values_mut() {
            let exchange = &mut active.exchange;
            match exchange.check() {
                _ if exchange.is_given_up() => {}
                Ok(()) => {}
                Err(Error::Cancelled) if *granted || unsettled.is_some() => {}
                Err(error) => {
                    let unsettled = unsettled.as_ref().map(PendingWrite::watch).unwrap_or_default();
                    if matches!(exchange.task, Task::Push(_)) {
                        self.windows.hold_pushes(unsettled.clone());
                    }
                    exchange.give_up(error, unsettled);
                }
            }
        }
    }

    /// The peer will neither answer nor write any more.
    pub fn abandon(&mut self, reason: &str) {
        self.lose_sessions(reason);
        self.asked.retain(|_, asked| asked.writing);
        self.give_up_on_unwanted();
    }

    pub fn turn_greetings_away(&mut self) {
        let is_greeting =
            |_: &u64, asked: &mut Asked| matches!(asked.active.exchange.task, Task::Greet(_));
        for (_, asked) in self.asked.extract_if(is_greeting) {
            let exchange = asked.active.exchange;
            self.sessions.retain(|session| session.as_ptr() != Arc::as_ptr(&exchange.session));
            exchange.ask_for_another_agent();
        }
    }

    /// `cancels` says that a request may have been cancelled since the last call. With none, and with a
    /// peer that answers in time, this does not depend on how many exchanges there are.
    pub fn keep_deadlines(&mut self, now: Duration, cancels: bool) {
        if !self.is_busy() {
            return;
        }
        if now > self.first_due {
            self.first_due = Duration::MAX;
            for asked in self.asked.values() {
                if now > asked.due {
                    asked.active.exchange.time_out();
                } else {
                    self.first_due = self.first_due.min(asked.due);
                }
            }
        }
        if !self.asked.is_empty() {
            self.windows.keep_deadlines(self.silent_since, now);
        }
        let sessions = self.sessions.len();
        self.sessions
            .retain(|session| session.upgrade().is_some_and(|session| session.check().is_ok()));
        if cancels || self.sessions.len() < sessions {
            self.give_up_on_unwanted();
        }
    }
}
