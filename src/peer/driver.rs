//! Makes every transport call, and runs the protocol's machine for each connection.

use super::connection::Connection;
use super::dispatch::dispatch;
use super::mailbox::{Command, ConnectionId};
use super::nixl::AgentId;
use super::payload::{Greeting, Task};
use super::protocol::{AskEvent, Closing, Event, Exchange};
use super::resources::{Real, end_exchange};
use super::shared::Shared;
use super::transport::Received;
use super::wire::{Address, Envelope, Message};
use crate::error::{Result, bail};
use crate::sys::unix_socket::SharedWatch;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// How often deadlines are looked at.
const TICK: Duration = Duration::from_millis(10);
const MAX_CONNECTIONS: usize = 4096;

pub struct Driver {
    /// By the other agent's name.
    connections: HashMap<String, Connection>,
    last_connection: u64,
    last_tick: Instant,
    /// Whether a request has been cancelled since the last tick.
    any_cancelled: bool,
    closing: Option<Closing>,
    shared: Shared,
}

/// The next tick drops an agent that is not.
fn is_needed(agent: AgentId, connections: &HashMap<String, Connection>) -> bool {
    agent == AgentId::PUBLIC || connections.values().any(|connection| connection.agent == agent)
}

impl Driver {
    pub fn new(shared: Shared) -> Self {
        Self {
            connections: HashMap::new(),
            last_connection: 0,
            last_tick: Instant::now(),
            any_cancelled: false,
            closing: None,
            shared,
        }
    }

    /// Fails every exchange that is left.
    pub fn close(&mut self, reason: &str) {
        self.tell_all(|| Event::Close(reason.into()));
    }

    /// Does all that is due besides commands. Returns whether there was news.
    pub fn take_turn(&mut self) -> Result<bool> {
        let has_news = self.receive_messages()? | self.finish_writes();
        if self.last_tick.elapsed() >= TICK {
            self.last_tick = Instant::now();
            self.tick();
        }
        self.shared.hand_out_slots();
        Ok(has_news)
    }

    pub fn has_closed(&self) -> bool {
        let Some(closing) = self.closing else { return false };
        let now = self.shared.clock.now();
        !self.connections.values().any(|connection| closing.waits_for(&connection.machine, now))
    }

    /// As `Transport::watches`, for all agents.
    pub fn watches(&self) -> Option<Vec<SharedWatch>> {
        let mut watches = Vec::new();
        for agent in self.shared.agents.values() {
            watches.extend(agent.transport.watches()?);
        }
        Some(watches)
    }

    /// Whether it needs turns even if no message or command comes.
    pub fn is_busy(&self) -> bool {
        self.needs_prompt_turns()
            || self.connections.values().any(|connection| connection.machine.is_busy())
    }

    /// Otherwise it at most pings peers that have stopped answering.
    pub fn needs_prompt_turns(&self) -> bool {
        self.closing.is_some()
            || self.shared.has_slot_waiters()
            || self.connections.values().any(|connection| connection.machine.needs_prompt_ticks())
            || self.shared.agents.keys().any(|agent| !is_needed(*agent, &self.connections))
    }

    pub fn obey(&mut self, command: Command) {
        match command {
            Command::Submit(exchange) => self.submit(exchange),
            Command::Export { pool, gpu, reply } => {
                let reach = self.shared.export(&pool, gpu);
                // The caller may release the pool as soon as it has the reply.
                drop(pool);
                let _ = reply.send(reach);
            }
            Command::Continue(id, event) => {
                if self.connections.get(&id.other).is_some_and(|open| open.id.serial == id.serial) {
                    self.tell(&id.other, event);
                }
            }
            Command::NoteCancel => self.any_cancelled = true,
            Command::Close => {
                self.closing = Some(Closing::begin(self.shared.clock.now()));
                self.tell_all(|| Event::StopServing);
            }
        }
    }

    /// Returns whether the connection was there, and still is.
    fn tell(&mut self, other: &str, event: Event<Real>) -> bool {
        let Some(connection) = self.connections.get_mut(other) else { return false };
        let is_open = dispatch(event, connection, &mut self.shared);
        if !is_open {
            self.connections.remove(other);
        }
        is_open
    }

    fn tell_all(&mut self, event: impl Fn() -> Event<Real>) {
        self.connections.retain(|_, connection| dispatch(event(), connection, &mut self.shared));
    }

    fn tick(&mut self) {
        let any_cancelled = std::mem::take(&mut self.any_cancelled);
        self.tell_all(|| Event::Tick { any_cancelled });
        self.shared.agents.retain(|id, agent| {
            agent.regions.drop_unowned();
            is_needed(*id, &self.connections)
        });
    }

    /// Returns whether any has ended.
    fn finish_writes(&mut self) -> bool {
        let mut any_ended = false;
        self.connections.retain(|_, connection| {
            connection.unmap_if_gone(self.shared.agent(connection.agent).transport.as_ref());
            connection.poll_writes();
            while let Some(event) = connection.take_ended_write() {
                any_ended = true;
                if !dispatch(event, connection, &mut self.shared) {
                    return false;
                }
            }
            true
        });
        any_ended
    }

    /// Returns whether anything but pings came.
    fn receive_messages(&mut self) -> Result<bool> {
        self.shared.clock.note_look();
        let mut arrived = Vec::new();
        for (id, agent) in &mut self.shared.agents {
            arrived.extend(agent.transport.receive()?.into_iter().map(|message| (*id, message)));
        }
        let mut has_news = false;
        for (agent, Received { sender, bytes }) in arrived {
            // A message that cannot be read gets no answer.
            let Some(envelope) = Envelope::from_bytes(&bytes) else { continue };
            has_news |= !matches!(envelope.message, Message::Ping);
            let is_connected =
                self.connections.get(&sender).is_some_and(|open| open.agent == agent);
            if is_connected || self.accept(agent, &sender, &envelope.message) {
                self.tell(&sender, Event::Received(envelope));
            }
        }
        Ok(has_news)
    }

    /// Connects to the sender of a greeting to our public agent. Returns whether it did.
    fn accept(&mut self, agent: AgentId, sender: &str, message: &Message) -> bool {
        let (Message::Hello(address), AgentId::PUBLIC) = (message, agent) else { return false };
        let public = self.shared.agent(agent);
        if public.has_tried(sender, address) {
            let _ = public.turn_away(sender, address);
            return false;
        }
        self.connect(agent, sender, address).is_ok()
    }

    fn connect(&mut self, agent: AgentId, other: &str, address: &Address) -> Result<()> {
        // Peers that died while idle come to light here, so that they cannot pile up.
        self.tell_all(|| Event::Probe);
        if self.connections.len() >= MAX_CONNECTIONS {
            bail!(Busy, "this context has {MAX_CONNECTIONS} peers, which is the limit");
        }
        self.shared.agent(agent).connect(other, address)?;
        self.last_connection += 1;
        let id = ConnectionId { other: other.to_owned(), serial: self.last_connection };
        let connection = Connection::new(id, agent, self.shared.clock.now());
        self.connections.insert(other.to_owned(), connection);
        if self.closing.is_some() {
            self.tell(other, Event::StopServing);
        }
        Ok(())
    }

    fn submit(&mut self, mut exchange: Exchange<Real>) {
        let session = exchange.session.clone();
        if let Task::Greet(Greeting { address, new_agent }) = &mut exchange.payload.task {
            let mut chosen = None;
            if let Some(new_agent) = new_agent.take() {
                let id = AgentId(self.shared.next_serial());
                self.shared.agents.insert(id, new_agent);
                chosen = Some(id);
            }
            if !self.tell(&session.agent, Event::Reuse) {
                let Some(agent) = chosen.or_else(|| self.untried_agent(&session.agent, address))
                else {
                    let error = exchange.needs_new_agent();
                    return end_exchange(exchange, Err(error));
                };
                if let Err(error) = self.connect(agent, &session.agent, address) {
                    session.lose(error);
                }
            }
        }
        // With no connection the exchange is dropped, which fails it.
        self.tell(&session.agent, Event::Ask(AskEvent::Submitted(exchange)));
    }

    fn untried_agent(&self, other: &str, address: &Address) -> Option<AgentId> {
        let (id, _) =
            self.shared.agents.iter().find(|(_, agent)| !agent.has_tried(other, address))?;
        Some(*id)
    }
}
