//! The exchanges that we start with one peer: their steps, and their deadlines.
//!
//! A chunk waits for a permit from its window, gets its slot, and for a push packs it. Only then is the
//! peer asked, and its time counted. A pull is unpacked after the answer.
//!
//! An exchange that is given up on is reported at once. But it stays here, with the memory that may
//! still be touched, until the peer has answered or the connection is gone.

use super::action::{Actions, AskAction};
use super::event::AskEvent;
use super::exchange::{Active, Exchange, Failure, Kind, OwnSlot, Resources};
use super::window::Windows;
use crate::error::{Error, Result};
use crate::memory::Session;
use crate::peer::wire::{Envelope, LentRegion, Message};
use crate::sync::PendingWrite;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Weak};
use std::time::Duration;

/// An exchange whose first message has been sent.
struct Asked<R: Resources> {
    active: Active<R>,
    stage: Stage,
    /// Present while the destination may be written with no further word from us.
    unsettled: Option<PendingWrite>,
    due: Duration,
}

impl<R: Resources> Asked<R> {
    /// Whether it waits for a kernel of ours, and so not for the peer.
    fn waits_for_us(&self) -> bool {
        let Exchange { kind, session, .. } = &self.active.exchange;
        self.stage == Stage::Writing && kind.calls_cuda() && !session.uses_nixl
    }
}

/// Only a push leaves the first stage. From then on, a cancel does not stop it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Sent,
    /// The transport is reading its source.
    Writing,
    Written,
}

pub struct Asking<R: Resources> {
    windows: Windows<R>,
    /// Those that have greeted the peer, and were not lost at the last look.
    sessions: Vec<Weak<Session>>,
    asked: BTreeMap<u64, Asked<R>>,
    /// Nothing in `asked` is due before this.
    first_due: Duration,
    /// When the peer last answered, or else began to owe an answer.
    silent_since: Duration,
}

impl<R: Resources> Asking<R> {
    pub fn new() -> Self {
        Self {
            windows: Windows::new(),
            sessions: Vec::new(),
            asked: BTreeMap::new(),
            first_due: Duration::ZERO,
            silent_since: Duration::ZERO,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.asked.is_empty() || self.windows.has_queued()
    }

    /// Whether it waits only for lost peers, and has reported that. A cancelled exchange keeps its deadline.
    pub fn has_no_deadline(&self) -> bool {
        let is_over = |Asked { active, stage, .. }: &Asked<R>| {
            let Exchange { reply, session, .. } = &active.exchange;
            reply.is_none() && *stage != Stage::Writing && session.check().is_err()
        };
        self.asked.values().all(is_over) && !self.windows.has_queued()
    }

    pub fn is_writing(&self) -> bool {
        self.asked.values().any(|asked| asked.stage == Stage::Writing)
    }

    /// Whether something was asked whose answer nobody waits for any more.
    pub fn has_given_up(&self) -> bool {
        self.asked.values().any(|asked| asked.active.exchange.reply.is_none())
    }

    pub fn payload(&mut self, number: u64) -> Option<&mut R::Payload> {
        Some(&mut self.asked.get_mut(&number)?.active.exchange.payload)
    }

    pub fn handle(&mut self, event: AskEvent<R>, now: Duration, actions: &mut Actions<R>) {
        match event {
            AskEvent::Submitted(exchange) => self.submit(exchange, now, actions),
            AskEvent::SlotReady(active, Ok(())) if active.exchange.kind.is_push() => {
                actions.ask(AskAction::Pack(active));
            }
            AskEvent::SlotReady(active, Ok(())) | AskEvent::Packed(active, Ok(())) => {
                self.begin(active, actions);
            }
            AskEvent::Composed(active, Ok(first)) => self.send_first(active, first, now, actions),
            AskEvent::SlotReady(active, Err(error))
            | AskEvent::Packed(active, Err(error))
            | AskEvent::Composed(active, Err(error)) => self.end(active, Err(error), actions),
            AskEvent::Written { number, result } => self.on_written(number, result, now, actions),
            AskEvent::Unpacked(permit) => self.windows.give_back(permit),
        }
    }

    fn submit(&mut self, exchange: Exchange<R>, now: Duration, actions: &mut Actions<R>) {
        let is_chunk = matches!(exchange.kind, Kind::Push(_) | Kind::Pull(_));
        if is_chunk && exchange.check().is_ok() {
            self.windows.queue(exchange, now);
        } else {
            self.begin(Active { exchange, permit: None }, actions);
        }
    }

    /// Starts the queued chunks that have room.
    pub fn fill_windows(&mut self, now: Duration, actions: &mut Actions<R>) {
        self.windows.release_held(now);
        while let Some(active) = self.windows.next(now) {
            if active.exchange.kind.own_slot() != OwnSlot::None && active.exchange.check().is_ok() {
                actions.ask(AskAction::GetSlot(active));
            } else {
                self.begin(active, actions);
            }
        }
    }

    /// Asks the peer, unless the exchange is no longer wanted.
    fn begin(&mut self, active: Active<R>, actions: &mut Actions<R>) {
        match active.exchange.check() {
            Ok(()) => actions.ask(AskAction::Compose(active)),
            unwanted => self.end(active, unwanted, actions),
        }
    }

    fn send_first(
        &mut self,
        active: Active<R>,
        first: Envelope,
        now: Duration,
        actions: &mut Actions<R>,
    ) {
        let mut unsettled = None;
        match active.exchange.kind {
            Kind::Greeting => {
                self.sessions.retain(|session| session.strong_count() > 0);
                self.sessions.push(Arc::downgrade(&active.exchange.session));
            }
            Kind::Pull(staging) if staging.own_slot == OwnSlot::None => {
                unsettled = Some(PendingWrite::default());
            }
            Kind::Pull(_) | Kind::Push(_) | Kind::Notification => {}
        }
        if self.asked.is_empty() {
            self.silent_since = now;
        }
        let due = now.saturating_add(active.exchange.timeout);
        self.first_due = self.first_due.min(due);
        self.asked.insert(first.exchange, Asked { active, stage: Stage::Sent, unsettled, due });
        actions.send(first.exchange, first.message);
    }

    /// The exchange that the peer has just answered or taken a write of. Its time starts afresh.
    fn note_progress(&mut self, number: u64, now: Duration) -> Option<&mut Asked<R>> {
        let asked = self.asked.get_mut(&number)?;
        self.silent_since = now;
        asked.due = now.saturating_add(asked.active.exchange.timeout);
        Some(asked)
    }

    /// Takes an exchange out, unless the transport is reading its source.
    fn remove(&mut self, number: u64) -> Option<Active<R>> {
        if self.asked.get(&number)?.stage == Stage::Writing {
            return None;
        }
        Some(self.asked.remove(&number)?.active)
    }

    fn end(&mut self, active: Active<R>, result: Result<()>, actions: &mut Actions<R>) {
        self.windows.give_back(active.permit);
        actions.ask(AskAction::End(active.exchange, result));
    }

    /// Writes a push into what the owner has lent for it.
    pub fn on_grant(
        &mut self,
        number: u64,
        to: Vec<LentRegion>,
        now: Duration,
        actions: &mut Actions<R>,
    ) {
        let asked = self.note_progress(number, now);
        let Some(asked) = asked.filter(|asked| asked.stage == Stage::Sent) else {
            return self.withdraw(number, Error::Peer("it granted a chunk twice".into()), actions);
        };
        if let Err(error) = asked.active.exchange.check() {
            return self.withdraw(number, error, actions);
        }
        let Kind::Push(staging) = asked.active.exchange.kind else {
            let error = Error::Peer("it granted what was no push".into());
            return self.withdraw(number, error, actions);
        };
        let mut offset = 0;
        match &to[..] {
            [slot] if staging.has_owner_slot => offset = slot.region.range.start,
            _ => match asked.active.exchange.session.begin_push() {
                Ok(write) => asked.unsettled = Some(write),
                Err(error) => return self.withdraw(number, error, actions),
            },
        }
        asked.stage = Stage::Writing;
        actions.ask(AskAction::Write { number, to, offset });
    }

    /// Gives a grant back, unused or of no more interest, and ends its exchange.
    fn withdraw(&mut self, number: u64, error: Error, actions: &mut Actions<R>) {
        if let Some(active) = self.remove(number) {
            self.end(active, Err(error), actions);
        }
        actions.send(number, Message::PushEnded { whole: false });
    }

    fn on_written(
        &mut self,
        number: u64,
        result: Result<()>,
        now: Duration,
        actions: &mut Actions<R>,
    ) {
        let Some(asked) = self.note_progress(number, now) else { return };
        asked.stage = Stage::Written;
        let session = &asked.active.exchange.session;
        if let Err(error) = result {
            session.lose(error);
        }
        // The source may have been reused since, so the owner must not scatter this.
        let was_written_to_pool = asked.unsettled.is_some();
        let may_end = if was_written_to_pool {
            session.check()
        } else {
            session.begin_push().map(|write| asked.unsettled = Some(write))
        };
        if let Err(error) = may_end {
            return self.withdraw(number, error, actions);
        }
        actions.send(number, Message::PushEnded { whole: true });
        if was_written_to_pool {
            self.on_answer(number, Ok(()), now, actions);
        }
    }

    pub fn on_answer(
        &mut self,
        number: u64,
        answer: Result<(), String>,
        now: Duration,
        actions: &mut Actions<R>,
    ) {
        self.note_progress(number, now);
        let Some(active) = self.remove(number) else { return };
        let Exchange { session, kind, reply, .. } = &active.exchange;
        let is_in_slot = matches!(kind, Kind::Pull(_)) && kind.own_slot() != OwnSlot::None;
        match answer {
            Ok(()) if is_in_slot && reply.is_some() => actions.ask(AskAction::Unpack(active)),
            Ok(()) => self.end(active, Ok(()), actions),
            Err(reason) => {
                let error = Error::Peer(format!("{session} refused: {reason}"));
                self.end(active, Err(error), actions);
            }
        }
    }

    /// With no cancel, and with a peer that answers in time, the cost of this does not depend on how
    /// many exchanges there are.
    pub fn keep_deadlines(&mut self, now: Duration, any_cancelled: bool, actions: &mut Actions<R>) {
        if !self.is_busy() {
            return;
        }
        if now > self.first_due {
            self.first_due = Duration::MAX;
            for asked in self.asked.values_mut() {
                if asked.waits_for_us() {
                    asked.due = now.saturating_add(asked.active.exchange.timeout);
                }
                if now > asked.due {
                    asked.active.exchange.time_out();
                } else {
                    self.first_due = self.first_due.min(asked.due);
                }
            }
        }
        self.windows.time_out_held(now);
        if self.asked.values().all(Asked::waits_for_us) {
            self.silent_since = now;
        } else {
            self.windows.keep_deadlines(self.silent_since, now);
        }
        let sessions = self.sessions.len();
        self.sessions
            .retain(|session| session.upgrade().is_some_and(|session| session.check().is_ok()));
        if any_cancelled || self.sessions.len() < sessions {
            self.give_up_on_unwanted(actions);
        }
    }

    /// Reports the exchanges whose peer is lost, and the cancelled ones that can write no pool.
    pub fn give_up_on_unwanted(&mut self, actions: &mut Actions<R>) {
        self.windows.end_unwanted(actions);
        for Asked { active, stage, unsettled, .. } in self.asked.values_mut() {
            let exchange = &mut active.exchange;
            let Err(error) = exchange.check() else { continue };
            if error == Error::Cancelled && (*stage != Stage::Sent || unsettled.is_some()) {
                continue;
            }
            let Some(reply) = exchange.reply.take() else { continue };
            let unsettled = unsettled.as_ref().map(PendingWrite::watch).unwrap_or_default();
            actions.ask(AskAction::GiveUp(reply, Failure { error, unsettled }));
        }
    }

    pub fn lose_sessions(&self, reason: impl Display) {
        for session in self.sessions.iter().filter_map(Weak::upgrade) {
            session.lose(&reason);
        }
    }

    /// The peer will neither answer nor write any more. Only the exchanges that are writing stay.
    pub fn abandon(&mut self, reason: impl Display, actions: &mut Actions<R>) {
        self.lose_sessions(&reason);
        for (number, asked) in std::mem::take(&mut self.asked) {
            if asked.stage == Stage::Writing {
                self.asked.insert(number, asked);
            } else {
                let error = asked.active.exchange.session.lose(&reason);
                self.end(asked.active, Err(error), actions);
            }
        }
        self.give_up_on_unwanted(actions);
    }

    /// As `abandon`, once the connection is gone and our writes with it.
    pub fn end_all(&mut self, reason: impl Display, actions: &mut Actions<R>) {
        for asked in self.asked.values_mut() {
            asked.stage = Stage::Written;
        }
        self.abandon(reason, actions);
    }

    pub fn take_unsettled(&mut self) -> Vec<PendingWrite> {
        self.asked.values_mut().filter_map(|asked| asked.unsettled.take()).collect()
    }

    /// Takes out every exchange that waits for the peer, without ending it.
    pub fn take_asked(&mut self) -> Vec<Exchange<R>> {
        std::mem::take(&mut self.asked).into_values().map(|asked| asked.active.exchange).collect()
    }

    /// Ends the greetings so that they are tried again from a new agent. Their sessions are not lost.
    pub fn turn_greetings_away(&mut self, actions: &mut Actions<R>) {
        for (number, asked) in std::mem::take(&mut self.asked) {
            let exchange = &asked.active.exchange;
            if exchange.kind == Kind::Greeting {
                self.sessions.retain(|session| session.as_ptr() != Arc::as_ptr(&exchange.session));
                let error = exchange.needs_new_agent();
                self.end(asked.active, Err(error), actions);
            } else {
                self.asked.insert(number, asked);
            }
        }
    }
}
