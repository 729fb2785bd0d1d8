//! What one side does in a millisecond: it finishes jobs, takes messages, and perhaps ticks.

use super::actions::{dispatch, send};
use super::memory::Lease;
use super::resources::{RecordId, Simulated};
use super::world::{Job, Purpose, World};
use crate::error::{Error, Result};
use crate::peer::protocol::event::{AskEvent, Event, ServeEvent};
use crate::peer::protocol::exchange::Active;
use crate::peer::protocol::time::Time;
use crate::peer::wire::{Envelope, Message};
use std::time::Duration;

pub fn step(world: &mut World, side: usize) {
    let now = world.now;
    let state = &mut world.sides[side];
    let running = state.time.running + Duration::from_millis(1);
    state.time = Time { real: Duration::from_millis(now), running, last_look: running };
    let due: Vec<_> = state.jobs.extract_if(.., |job| job.due <= now).collect();
    for job in due {
        if let Some(event) = finish(world, side, job.item) {
            dispatch(world, side, event);
        }
    }
    while world.sides[side].incoming.front().is_some_and(|message| message.due <= now) {
        let bytes = world.sides[side].incoming.pop_front().unwrap().item;
        receive(world, side, Envelope::from_bytes(&bytes).unwrap());
    }
    if now.is_multiple_of(10) {
        let any_cancelled = std::mem::take(&mut world.sides[side].any_cancelled);
        dispatch(world, side, Event::Tick { any_cancelled });
    }
}

fn receive(world: &mut World, side: usize, envelope: Envelope) {
    match &envelope.message {
        Message::Hello(_) if world.turns_greetings_away => {
            let _ = send(world, side, Envelope { exchange: 0, message: Message::TriedBefore });
            return;
        }
        Message::Hello(_) => world.ledger.records[envelope.exchange as usize].is_delivered = true,
        Message::Answer(Err(reason)) if !world.drops_messages => {
            assert!(!reason.contains("too many"), "the windows allow more than is served");
        }
        Message::PushEnded { whole: false } => {
            world.ledger.seen.insert("a grant given back");
        }
        _ => {}
    }
    dispatch(world, side, Event::Received(envelope));
}

/// A copy between a pool and a slot, on one of the side's other threads.
fn copy(world: &mut World, id: RecordId, from: Lease, to: Lease, is_exempt: bool) -> Result<()> {
    world.local_result()?;
    world.ledger.copy(id, from, to, is_exempt);
    Ok(())
}

fn finish(world: &mut World, side: usize, job: Job) -> Option<Event<Simulated>> {
    Some(match job {
        Job::GetOwnSlot(mut active) => {
            let result = world.local_result();
            active.exchange.payload.slot = result.is_ok().then(|| world.ledger.memory.lease_slot());
            Event::Ask(AskEvent::SlotReady(active, result))
        }
        Job::Pack(active) => {
            let payload = &active.exchange.payload;
            let result =
                copy(world, payload.id, payload.block.unwrap(), payload.slot.unwrap(), false);
            Event::Ask(AskEvent::Packed(active, result))
        }
        Job::Unpack(Active { exchange, permit }) => {
            let payload = &exchange.payload;
            let result =
                copy(world, payload.id, payload.slot.unwrap(), payload.block.unwrap(), false);
            world.end_exchange(exchange, result);
            Event::Ask(AskEvent::Unpacked(permit))
        }
        Job::GetServedSlot(mut served) => {
            let result = world.local_result();
            served.memory.slot = result.is_ok().then(|| world.ledger.memory.lease_slot());
            Event::Serve(ServeEvent::SlotReady(served, result))
        }
        Job::Gather(served) => {
            let memory = &served.memory;
            let result = copy(world, memory.id, memory.block, memory.slot.unwrap(), false);
            Event::Serve(ServeEvent::Copied(served, result))
        }
        Job::Scatter(served) => {
            // A push counts as settled once its connection is gone, but an owner that has all of the
            // chunk in its slot still empties that into its pool.
            let is_exempt = world.is_disconnected || world.sides[side].machine.has_ended();
            let memory = &served.memory;
            let result = copy(world, memory.id, memory.slot.unwrap(), memory.block, is_exempt);
            Event::Serve(ServeEvent::Copied(served, result))
        }
        Job::Write { id, from, to, purpose } => {
            let mut result = Ok(());
            if world.is_disconnected || (world.fails_writes && world.one_in(50)) {
                world.ledger.seen.insert("a failed write");
                result = Err(Error::Nixl("simulated".into()));
            } else {
                world.ledger.copy(id, from, to, false);
            }
            world.start_job(side, Job::ReportWrite(purpose, result));
            return None;
        }
        Job::ReportWrite(Purpose::Push(number), result) => {
            Event::Ask(AskEvent::Written { number, result })
        }
        Job::ReportWrite(Purpose::Pull(id), result) => {
            Event::Serve(ServeEvent::Written(id, result))
        }
    })
}
