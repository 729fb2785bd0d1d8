//! The users of both sides, the faults that they meet, and the test itself.

use super::actions::dispatch;
use super::resources::RecordId;
use super::steps::step;
use super::world::World;
use crate::memory::{LatePushesByOwner, Session};
use crate::peer::protocol::event::{AskEvent, Event};
use crate::peer::protocol::exchange::{Exchange, Kind, OwnSlot, Staging};
use crate::peer::protocol::machine::Closing;
use crate::sync::Priority;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

const SEEDS: u64 = 1000;
/// The users submit work, and faults begin, only during these first milliseconds.
const WORKING_TIME: u64 = 500;
/// No run needs longer than this to become quiet.
const PATIENCE: u64 = 20_000;
/// Each is longer than a healthy peer takes over an answer, but shorter than a chunk may be queued.
const TIMEOUTS: Range<u64> = 40..100;

/// Each time is when that fault strikes, if it does.
struct Faults {
    stopped: Range<u64>,
    removes_peer: Option<u64>,
    closes: Option<u64>,
    /// It closes with no grace, as after a panic.
    closes_at_once: bool,
}

struct Import {
    session: Arc<Session>,
    greeting: RecordId,
}

struct User {
    faults: Faults,
    imports: Vec<Import>,
    late_pushes: LatePushesByOwner,
    closing: Option<Closing>,
}

struct Scenario {
    world: World,
    users: [User; 2],
    breaks_at: Option<u64>,
}

fn seldom(world: &mut World) -> Option<u64> {
    world.one_in(6).then(|| world.rng.u64(1..WORKING_TIME))
}

impl User {
    fn new(world: &mut World) -> Self {
        let stopped = match seldom(world) {
            Some(start) => start..start + world.rng.u64(20..1500),
            None => 0..0,
        };
        let faults = Faults {
            stopped,
            removes_peer: seldom(world),
            closes: seldom(world),
            closes_at_once: world.rng.bool(),
        };
        Self { faults, imports: Vec::new(), late_pushes: Default::default(), closing: None }
    }
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut world = World::new(seed);
        world.drops_messages = world.one_in(8);
        world.fails_writes = world.one_in(10);
        world.turns_greetings_away = world.one_in(50);
        let users = [User::new(&mut world), User::new(&mut world)];
        let breaks_at = seldom(&mut world);
        Self { world, users, breaks_at }
    }

    fn submit(
        &mut self,
        side: usize,
        session: &Arc<Session>,
        kind: Kind,
        priority: Priority,
    ) -> RecordId {
        let payload = self.world.ledger.add(side, kind, priority);
        let id = payload.id;
        let timeout = Duration::from_millis(self.world.rng.u64(TIMEOUTS));
        let session = session.clone();
        let exchange = Exchange { payload, session, kind, priority, timeout, reply: Some(id) };
        dispatch(&mut self.world, side, Event::Ask(AskEvent::Submitted(exchange)));
        id
    }

    fn import(&mut self, side: usize) {
        let late_pushes = self.users[side].late_pushes.of("other");
        let session = Session::new("other".into(), 0, true, 0, late_pushes);
        dispatch(&mut self.world, side, Event::Reuse);
        let greeting = self.submit(side, &session, Kind::Greeting, Priority::Normal);
        self.users[side].imports.push(Import { session, greeting });
    }

    /// The latest import, once it has succeeded.
    fn session(&self, side: usize) -> Option<Arc<Session>> {
        let import = self.users[side].imports.last()?;
        let outcome = self.world.ledger.records[import.greeting].outcome.as_ref()?;
        outcome.is_ok().then(|| import.session.clone())
    }

    fn transfer(&mut self, side: usize, session: &Arc<Session>) {
        let rng = &mut self.world.rng;
        let own_slot = rng.choice([OwnSlot::None, OwnSlot::OnHost, OwnSlot::OnGpu]).unwrap();
        let staging = Staging {
            own_slot,
            has_owner_slot: rng.bool(),
            calls_cuda: own_slot == OwnSlot::OnGpu,
        };
        let kind = if rng.bool() { Kind::Push(staging) } else { Kind::Pull(staging) };
        let priority = rng.choice([Priority::High, Priority::Normal, Priority::Low]).unwrap();
        let most_chunks = if rng.u8(..8) == 0 { 80 } else { 6 };
        for _ in 0..rng.u32(1..=most_chunks) {
            self.submit(side, session, kind, priority);
        }
    }

    fn cancel_recent(&mut self, side: usize) {
        for record in self.world.ledger.records.iter().rev().take(4) {
            if record.side == side && matches!(record.kind, Kind::Push(_) | Kind::Pull(_)) {
                record.is_cancelled.set(true);
                self.world.sides[side].any_cancelled = true;
            }
        }
    }

    fn work(&mut self, side: usize) {
        let session = self.session(side);
        let is_usable = session.as_ref().is_some_and(|session| session.check().is_ok());
        if !is_usable && self.world.one_in(20) {
            return self.import(side);
        }
        let Some(session) = session else { return };
        if self.users[side].faults.removes_peer == Some(self.world.now) {
            session.lose("it was removed");
        }
        match self.world.rng.u32(..100) {
            0..5 => self.transfer(side, &session),
            5 => _ = self.submit(side, &session, Kind::Notification, Priority::Normal),
            6..9 => self.cancel_recent(side),
            _ => {}
        }
    }

    fn close(&mut self, side: usize) {
        let user = &mut self.users[side];
        let time = self.world.sides[side].time;
        let closing = *user.closing.get_or_insert(Closing::begin(time));
        dispatch(&mut self.world, side, Event::StopServing);
        let machine = &self.world.sides[side].machine;
        if !machine.has_ended() && (user.faults.closes_at_once || !closing.waits_for(machine, time))
        {
            dispatch(&mut self.world, side, Event::Close("this context was released".into()));
            // The connection outlives the machine for a while.
            self.breaks_at = Some(self.world.now + self.world.rng.u64(1..200));
        }
    }

    fn advance(&mut self) {
        self.world.now += 1;
        let now = self.world.now;
        if self.breaks_at == Some(now) {
            self.world.is_disconnected = true;
            for side in &mut self.world.sides {
                side.incoming.clear();
            }
        }
        for side in 0..2 {
            if self.users[side].faults.stopped.contains(&now) {
                continue;
            }
            step(&mut self.world, side);
            if self.users[side].faults.closes.is_some_and(|time| now >= time) {
                self.close(side);
            } else if now < WORKING_TIME {
                self.work(side);
            }
        }
    }

    fn run_until(&mut self, goal: &str, is_reached: impl Fn(&World) -> bool) {
        let deadline = self.world.now + PATIENCE;
        while self.world.now < WORKING_TIME || !is_reached(&self.world) {
            assert!(self.world.now < deadline, "it never happened that {goal}");
            self.advance();
        }
    }

    /// Whether nothing gives this side a reason to lose its peer. A stop of its own is none.
    fn has_healthy_peer(&self, side: usize) -> bool {
        let world = &self.world;
        let ours = &self.users[side].faults;
        let theirs = &self.users[1 - side].faults;
        let has_bad_connection = self.breaks_at.is_some()
            || world.drops_messages
            || world.fails_writes
            || world.turns_greetings_away;
        // A peer that never hears from us drops the connection at its next import.
        let is_silent_from_start =
            !ours.stopped.is_empty() && !self.has_spoken_before(side, ours.stopped.start);
        !has_bad_connection
            && !is_silent_from_start
            && theirs.stopped.is_empty()
            && theirs.closes.is_none()
            && ours.closes.is_none()
            && ours.removes_peer.is_none()
    }

    fn has_spoken_before(&self, side: usize, time: u64) -> bool {
        self.world.sides[side].first_sent.is_some_and(|sent| sent < time)
    }

    fn run(mut self) -> BTreeSet<&'static str> {
        self.run_until("every exchange ended", |world| {
            world.ledger.records.iter().all(|record| record.outcome.is_some())
        });
        // What a dropped message has left waiting stays until a ping finds the connection gone.
        if self.world.drops_messages {
            self.world.is_disconnected = true;
        }
        self.run_until("both sides were idle", |world| {
            world.sides.iter().all(|side| {
                (side.machine.has_ended() || !side.machine.is_busy())
                    && side.jobs.is_empty()
                    && side.incoming.is_empty()
            })
        });
        assert_eq!(
            self.world.ledger.memory.leases, self.world.leaked_leases,
            "memory is still held"
        );
        for side in 0..2 {
            if !self.has_healthy_peer(side) {
                continue;
            }
            for import in &self.users[side].imports {
                assert_eq!(import.session.check(), Ok(()), "a healthy peer was lost");
            }
            let was_stopped = !self.users[side].faults.stopped.is_empty();
            self.world.ledger.seen.insert(if was_stopped {
                "a stop of our own"
            } else {
                "a healthy peer"
            });
        }
        self.world.ledger.seen
    }
}

#[test]
fn two_machines_keep_their_promises_through_delays_and_faults() {
    let mut seen = BTreeSet::new();
    for seed in 0..SEEDS {
        match std::panic::catch_unwind(|| Scenario::new(seed).run()) {
            Ok(events) => seen.extend(events),
            Err(_) => panic!("seed {seed} failed"),
        }
    }
    let expected = [
        "a cancel",
        "a cancel after asking",
        "a closed peer",
        "a closing peer",
        "a dropped message",
        "a failed send",
        "a failed write",
        "a full window",
        "a grant given back",
        "a greeting",
        "a greeting turned away",
        "a healthy peer",
        "a late write to a pool",
        "a late write to a slot",
        "a leak",
        "a local failure",
        "a lost peer",
        "a notification",
        "a pull",
        "a push",
        "a refusal",
        "a stop of our own",
        "a timeout",
    ];
    assert_eq!(seen, BTreeSet::from(expected));
}
