//! The state of the connection with one other agent, over which either side may ask and serve.
//!
//! It is the only connection that the two agents will ever have. So once it is gone, nothing can be
//! written through it, and all that was lent is free again. Only a failed send or the peer's own word
//! shows that. Any other failure ends just its exchange, since the peer may still be writing.

use super::action::{Action, Actions, AskAction, InUse, ServeAction};
use super::asking::Asking;
use super::event::Event;
use super::exchange::{Active, Resources};
use super::served::{ChunkRequest, ServedId};
use super::serving::{Serving, answer};
use super::time::Time;
use crate::peer::wire::{Envelope, Message};
use std::collections::VecDeque;
use std::time::Duration;

/// A peer that is waited for and says nothing is pinged after this, and then ever more seldom.
const FIRST_PING: Duration = Duration::from_millis(50);
const RAREST_PING: Duration = Duration::from_secs(5);
/// How long a closing context waits for the exchanges that it is serving.
const CLOSING_GRACE: Duration = Duration::from_secs(1);
const PEER_CLOSED: &str = "its context was released";

pub struct Machine<R: Resources> {
    asking: Asking<R>,
    serving: Serving<R>,
    actions: Actions<R>,
    peer_has_spoken: bool,
    /// When the peer last sent anything but a ping.
    last_heard: Duration,
    last_ping: Duration,
    has_ended: bool,
}

impl<R: Resources> Machine<R> {
    pub fn new(now: Time) -> Self {
        Self {
            asking: Asking::new(),
            serving: Serving::new(),
            actions: Actions(VecDeque::new()),
            peer_has_spoken: false,
            last_heard: now.real,
            last_ping: now.real,
            has_ended: false,
        }
    }

    pub fn next_action(&mut self) -> Option<Action<R>> {
        self.actions.0.pop_front()
    }

    /// Once this is true, the driver carries out the actions that are left, and gives it no more events.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// While this is false, it needs no ticks.
    pub fn is_busy(&self) -> bool {
        self.asking.is_busy() || self.serving.is_busy()
    }

    /// While this is false, its ticks only send pings, and may be seldom.
    pub fn needs_prompt_ticks(&self) -> bool {
        !self.asking.has_no_deadline() || self.serving.is_busy()
    }

    /// The source of an `AskAction::Write`. The machine keeps it until the write has ended.
    pub fn payload(&mut self, number: u64) -> &mut R::Payload {
        self.asking.payload(number).expect("an exchange stays while it is written")
    }

    /// The source of a `ServeAction::Write`. The machine keeps it until the write has ended.
    pub fn served_memory(&mut self, id: ServedId) -> &mut R::ServedMemory {
        self.serving.memory(id).expect("a chunk stays while it is written")
    }

    pub fn handle(&mut self, event: Event<R>, now: Time) {
        match event {
            Event::Received(envelope) => self.receive(envelope, now),
            Event::Ask(event) => self.asking.handle(event, now.running, &mut self.actions),
            Event::Serve(event) => self.serving.handle(event, &mut self.actions),
            Event::Tick { any_cancelled } => self.tick(any_cancelled, now),
            // UCX can lose the start of a connection, and then queues its messages for ever.
            Event::Reuse if !self.peer_has_spoken && self.asking.has_given_up() => {
                self.asking.turn_greetings_away(&mut self.actions);
                self.disconnect("it did not answer");
            }
            Event::Reuse | Event::Probe => self.actions.send(0, Message::Ping),
            Event::SendFailed(error) => self.disconnect(&error.to_string()),
            Event::StopServing => self.serving.stop(),
            Event::Close(reason) => self.close(&reason),
        }
        if !self.has_ended {
            self.asking.fill_windows(now.running, &mut self.actions);
        }
    }

    fn receive(&mut self, Envelope { exchange: number, message }: Envelope, now: Time) {
        self.peer_has_spoken = true;
        if !matches!(message, Message::Ping) {
            self.last_heard = now.real;
        }
        let is_closing = matches!(message, Message::Closing);
        if is_closing && !self.is_writing() {
            return self.disconnect(PEER_CLOSED);
        }
        let Self { asking, serving, actions, .. } = self;
        match message {
            Message::Ping => {}
            Message::Hello(_) => answer(number, Ok(()), actions),
            Message::TriedBefore => {
                asking.turn_greetings_away(actions);
                self.disconnect("it has dropped the connection");
            }
            // Our writes go on reading their sources until they end, or the connection fails.
            Message::Closing => {
                serving.abandon(actions);
                asking.abandon(PEER_CLOSED, actions);
            }
            Message::Notify(notification) => {
                actions.serve(ServeAction::Deliver { number, notification });
            }
            Message::Push { pool, scatter } => {
                serving.on_request(number, ChunkRequest::Push { pool, scatter }, actions);
            }
            Message::Pull { pool, gather, copies, into } => {
                let request = ChunkRequest::Pull { pool, gather, copies, into };
                serving.on_request(number, request, actions);
            }
            Message::PushEnded { whole } => serving.on_push_ended(number, whole, actions),
            Message::Grant(regions) => asking.on_grant(number, regions, now.running, actions),
            Message::Answer(answer) => asking.on_answer(number, answer, now.running, actions),
        }
    }

    fn tick(&mut self, any_cancelled: bool, now: Time) {
        self.asking.keep_deadlines(now.last_look, any_cancelled, &mut self.actions);
        let pause = ((now.real - self.last_heard) / 4).clamp(FIRST_PING, RAREST_PING);
        if self.is_busy() && now.real - self.last_ping.max(self.last_heard) >= pause {
            self.last_ping = now.real;
            self.actions.send(0, Message::Ping);
        }
    }

    fn is_writing(&self) -> bool {
        self.asking.is_writing() || self.serving.is_writing()
    }

    fn disconnect(&mut self, reason: &str) {
        self.has_ended = true;
        self.asking.lose_sessions(reason);
        self.withdraw_actions(reason);
        self.actions.0.push_front(Action::Disconnect(self.asking.take_unsettled()));
        self.asking.end_all(reason, &mut self.actions);
        self.serving.end_all(&mut self.actions);
    }

    /// A peer on this machine can write to us even after our agent is gone. So what is still lent, or
    /// still being read, is never freed.
    fn close(&mut self, reason: &str) {
        self.has_ended = true;
        self.asking.lose_sessions(reason);
        self.withdraw_actions(reason);
        self.asking.give_up_on_unwanted(&mut self.actions);
        if !self.is_writing() {
            self.actions.send(0, Message::Closing);
        }
        if self.is_busy() {
            let in_use = InUse {
                unsettled: self.asking.take_unsettled(),
                exchanges: self.asking.take_asked(),
                served: self.serving.take_in_use(),
            };
            self.actions.0.push_back(Action::Leak(in_use));
        }
    }

    /// Replaces the actions that have not been taken with ones that only end what they hold. A success
    /// becomes a failure too, since the message before it may not have been sent.
    fn withdraw_actions(&mut self, reason: &str) {
        for action in std::mem::take(&mut self.actions.0) {
            match action {
                Action::Ask(
                    AskAction::GetSlot(Active { exchange, .. })
                    | AskAction::Pack(Active { exchange, .. })
                    | AskAction::Compose(Active { exchange, .. })
                    | AskAction::Unpack(Active { exchange, .. })
                    | AskAction::End(exchange, Ok(())),
                ) => {
                    let error = exchange.session.lose(reason);
                    self.actions.ask(AskAction::End(exchange, Err(error)));
                }
                Action::Serve(
                    ServeAction::GetSlot(served)
                    | ServeAction::Gather(served)
                    | ServeAction::Scatter(served)
                    | ServeAction::Register(served),
                ) => self.actions.serve(ServeAction::Release(served.memory)),
                Action::Ask(AskAction::End(_, Err(_)) | AskAction::GiveUp(..))
                | Action::Serve(ServeAction::Release(_))
                | Action::Disconnect(_)
                | Action::Leak(_) => self.actions.0.push_back(action),
                Action::Send(_)
                | Action::Ask(AskAction::Write { .. })
                | Action::Serve(
                    ServeAction::Deliver { .. } | ServeAction::Open(..) | ServeAction::Write(_),
                ) => {}
            }
        }
    }
}

/// The time between a context's release and the `Close` of its machines.
#[derive(Clone, Copy)]
pub struct Closing {
    since: Duration,
}

impl Closing {
    pub fn begin(now: Time) -> Self {
        Self { since: now.real }
    }

    pub fn waits_for<R: Resources>(self, machine: &Machine<R>, now: Time) -> bool {
        machine.is_busy() && now.real - self.since < CLOSING_GRACE
    }
}
