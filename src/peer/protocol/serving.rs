//! Our side of the exchanges that one peer starts.
//!
//! A push is opened, gets its slot, is granted, and is scattered once the peer has written all of it.
//! A pull is opened, gets its slot, is gathered, and is written. A chunk with no slot skips those steps.

use super::action::{Actions, ServeAction};
use super::event::ServeEvent;
use super::exchange::Resources;
use super::served::{ChunkRequest, Served, ServedId, Ticket};
use super::window::{WINDOW, WINDOW_COUNT};
use crate::error::Result;
use crate::peer::wire::Message;
use std::collections::{BTreeMap, BTreeSet};

pub struct Serving<R: Resources> {
    /// Every chunk that the peer still waits for, also while an action has it.
    open: BTreeSet<ServedId>,
    /// The pushes that the peer may write, by its numbers.
    granted: BTreeMap<u64, Served<R>>,
    /// The pulls whose source the transport is reading.
    writing: BTreeMap<ServedId, Served<R>>,
    last_id: u64,
    is_stopped: bool,
}

pub fn answer<R: Resources>(number: u64, result: Result<()>, actions: &mut Actions<R>) {
    actions.send(number, Message::Answer(result.map_err(|error| error.to_string())));
}

impl<R: Resources> Serving<R> {
    pub fn new() -> Self {
        Self {
            open: BTreeSet::new(),
            granted: BTreeMap::new(),
            writing: BTreeMap::new(),
            last_id: 0,
            is_stopped: false,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.open.is_empty() || self.is_writing()
    }

    pub fn is_writing(&self) -> bool {
        !self.writing.is_empty()
    }

    pub fn memory(&mut self, id: ServedId) -> Option<&mut R::ServedMemory> {
        Some(&mut self.writing.get_mut(&id)?.memory)
    }

    /// Refuses all new chunks.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }

    pub fn on_request(&mut self, number: u64, request: ChunkRequest, actions: &mut Actions<R>) {
        if self.is_stopped {
            return actions.send(number, Message::Answer(Err("the pool has been released".into())));
        }
        // A peer that keeps to its windows never gets here.
        if self.open.len() >= WINDOW_COUNT * WINDOW {
            let refusal = "it is serving too many of our chunks";
            return actions.send(number, Message::Answer(Err(refusal.into())));
        }
        self.last_id += 1;
        let id = ServedId(self.last_id);
        self.open.insert(id);
        let ticket = match &request {
            ChunkRequest::Push { scatter, .. } => {
                Ticket { id, number, is_push: true, has_slot: scatter.is_some() }
            }
            ChunkRequest::Pull { gather, .. } => {
                Ticket { id, number, is_push: false, has_slot: gather.is_some() }
            }
        };
        actions.serve(ServeAction::Open(ticket, request));
    }

    pub fn on_push_ended(&mut self, number: u64, whole: bool, actions: &mut Actions<R>) {
        let Some(served) = self.granted.remove(&number) else { return };
        if whole && served.ticket.has_slot {
            actions.serve(ServeAction::Scatter(served));
        } else {
            self.release(served, actions);
        }
    }

    pub fn handle(&mut self, event: ServeEvent<R>, actions: &mut Actions<R>) {
        match event {
            ServeEvent::Delivered { number, result } => answer(number, result, actions),
            ServeEvent::Opened(ticket, Ok(memory)) => {
                self.on_opened(Served { ticket, memory }, actions);
            }
            ServeEvent::Opened(ticket, Err(error)) => {
                self.open.remove(&ticket.id);
                answer(ticket.number, Err(error), actions);
            }
            // The peer has closed meanwhile.
            ServeEvent::SlotReady(served, _) | ServeEvent::Copied(served, _)
                if !self.open.contains(&served.ticket.id) =>
            {
                self.release(served, actions);
            }
            ServeEvent::SlotReady(served, Err(error))
            | ServeEvent::Copied(served, Err(error))
            | ServeEvent::Registered(served, Err(error)) => self.end(served, Err(error), actions),
            ServeEvent::SlotReady(served, Ok(())) if served.ticket.is_push => {
                actions.serve(ServeAction::Register(served));
            }
            ServeEvent::SlotReady(served, Ok(())) => actions.serve(ServeAction::Gather(served)),
            ServeEvent::Copied(served, Ok(())) if served.ticket.is_push => {
                self.end(served, Ok(()), actions);
            }
            ServeEvent::Copied(served, Ok(())) => self.write(served, actions),
            ServeEvent::Registered(served, Ok(regions)) => {
                let number = served.ticket.number;
                if let Some(replaced) = self.granted.insert(number, served) {
                    self.release(replaced, actions);
                }
                actions.send(number, Message::Grant(regions));
            }
            ServeEvent::Written(id, result) => {
                if let Some(served) = self.writing.remove(&id) {
                    answer(served.ticket.number, result, actions);
                    self.release(served, actions);
                }
            }
        }
    }

    fn on_opened(&mut self, served: Served<R>, actions: &mut Actions<R>) {
        if served.ticket.has_slot {
            actions.serve(ServeAction::GetSlot(served));
        } else if served.ticket.is_push {
            actions.serve(ServeAction::Register(served));
        } else {
            self.write(served, actions);
        }
    }

    fn write(&mut self, served: Served<R>, actions: &mut Actions<R>) {
        actions.serve(ServeAction::Write(served.ticket.id));
        self.writing.insert(served.ticket.id, served);
    }

    fn end(&mut self, served: Served<R>, result: Result<()>, actions: &mut Actions<R>) {
        let number = served.ticket.number;
        self.release(served, actions);
        answer(number, result, actions);
    }

    fn release(&mut self, served: Served<R>, actions: &mut Actions<R>) {
        self.open.remove(&served.ticket.id);
        actions.serve(ServeAction::Release(served.memory));
    }

    /// The peer will write no more, and wants no answers. Only the pulls that are being written stay.
    pub fn abandon(&mut self, actions: &mut Actions<R>) {
        self.open.clear();
        for served in std::mem::take(&mut self.granted).into_values() {
            self.release(served, actions);
        }
    }

    /// Takes out the memory that the peer may write or the transport is reading.
    pub fn take_in_use(&mut self) -> Vec<R::ServedMemory> {
        let granted = std::mem::take(&mut self.granted).into_values();
        let writing = std::mem::take(&mut self.writing).into_values();
        granted.chain(writing).map(|served| served.memory).collect()
    }

    /// As `abandon`, once the connection is gone and our writes with it.
    pub fn end_all(&mut self, actions: &mut Actions<R>) {
        self.abandon(actions);
        for served in std::mem::take(&mut self.writing).into_values() {
            self.release(served, actions);
        }
    }
}
