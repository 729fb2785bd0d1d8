//! Puts blocks under their keys. Slots are reserved at submit, and published when the request ends.

use super::backlog::Backlog;
use super::bucket::Bucket;
use super::checks::Entries;
use super::crossing::Waiting;
use super::filling::Filling;
use super::index::{Found, Now, Published, Stamps};
use super::keyed::{Keyed, Stores, check_can_submit};
use super::keys::Key;
use super::moves::{Moves, Side, with_fates};
use super::passes::{Way, layers_per_pass};
use super::pending::Work;
use super::tiers::Top;
use crate::error::Result;
use crate::layout::SKIPPED;
use crate::object::Exchange;
use crate::plan::DigestScope;
use crate::request::{Cause, Fate, Findings, Review, Verdict, Verification};
use crate::transfer::{Engine, Options, Submitted, in_copy, validate};
use std::collections::HashSet;
use std::sync::Arc;

const IN_TIER: &str = "only a tier has slots";

struct Moving {
    /// Through the ids of all the caller's copies.
    position: u32,
    store: usize,
    slot: u32,
    key: Key,
}

/// What the put does in one store.
struct InStore {
    filling: Filling,
    write_through: Option<Arc<Backlog>>,
    /// The keys that a lower tier lacks, each with its position. Those ascend.
    going_down: Vec<(u32, Waiting)>,
    work: Arc<Work>,
}

struct PutReview {
    /// `None` for a bucket.
    stores: Vec<Option<InStore>>,
    moving: Vec<Moving>,
    uploads: Uploads,
}

/// The blocks that go straight to buckets. They come last in the transfer.
#[derive(Default)]
struct Uploads {
    /// By their items' numbers, each with its position.
    blocks: Vec<(u32, Arc<Bucket>, Key)>,
    /// By their stores, so that none is sent twice.
    keys: HashSet<(usize, Key)>,
    exchange: Option<Arc<Exchange>>,
    work: Vec<Arc<Work>>,
}

/// There is at least one copy, and all are of that engine's context. On an error nothing is running.
///
/// # Safety
/// Until the request ends, nothing that is not ordered with it writes the blocks.
pub unsafe fn put(engine: &Arc<Engine>, copies: &[Keyed], options: Options) -> Result<Submitted> {
    for (index, copy) in copies.iter().enumerate() {
        let checked = copy.validate(false).and_then(|_| validate::source(&copy.blocks));
        checked.map_err(in_copy(options.verification.in_batch, index))?;
    }
    check_can_submit(engine, copies, &options)?;

    let now = Now::read();
    let batch = Stores::of(copies);
    let mut stores: Vec<Option<InStore>> = (batch.all.iter())
        .map(|store| {
            Some(InStore {
                filling: Filling::new(store.own()?, now),
                write_through: store.write_through.clone(),
                going_down: Vec::new(),
                work: store.pending.begin(),
            })
        })
        .collect();
    let mut uploads = Uploads::default();
    let mut to_buckets = Moves::default();
    // Every key that is there is used first, so that none is evicted for another of this put.
    let mut absent = Vec::new();
    let mut first = 0;
    for (index, (copy, &store)) in copies.iter().zip(&batch.of_copy).enumerate() {
        match (&mut stores[store], copy.store.top()) {
            (Some(in_store), _) => {
                let lacking = in_store.use_keys(copy, &batch.stamps[store], first, now);
                absent.extend(lacking.map(|entry| (entry, index, first + entry as u32)));
            }
            (None, Top::Bucket(bucket)) => {
                uploads.add(copy, (store, bucket), first, |ids| to_buckets.add(index, ids, ()))
            }
            (None, Top::Tier(_)) => unreachable!("a tier is filled"),
        }
        first += copy.keys.len() as u32;
    }
    // If room is short, each copy's first keys get it.
    absent.sort_unstable();

    let mut moves = Moves::default();
    moves.reserve(absent.len());
    for (entry, index, position) in absent {
        let (copy, store) = (&copies[index], batch.of_copy[index]);
        let key = copy.keys[entry];
        let filling = &mut stores[store].as_mut().expect(IN_TIER).filling;
        if let Some(slot) = filling.reserve(&key, batch.stamps[store][0].of(entry)) {
            let to = filling.tier.place(slot);
            let note = Moving { position, store, slot, key };
            moves.add((index, to.location), [copy.blocks.selection.ids[entry], to.id], note);
        }
    }
    let (mut transfer, moving) = moves.into_copies(|(index, location)| {
        [Side::like(&copies[index].blocks), Side::whole(&copies[index].pools_of(0)[location])]
    });
    let to_bucket = |index: usize| {
        [Side::like(&copies[index].blocks), Side::whole(copies[index].store.any_pool())]
    };
    transfer.append(to_buckets.into_copies(to_bucket).0);
    transfer.cover(copies.iter().map(|copy| Side::like(&copy.blocks)));
    let layers_per_pass = layers_per_pass(copies, moving.len(), Way::Put);
    let written = |it: &Moving| {
        let filling = &stores[it.store].as_ref().expect(IN_TIER).filling;
        (&filling.tier, filling.written(it.slot), it.key)
    };
    let objects = uploads.start();
    let verification = Verification {
        scope: DigestScope::Layer,
        shares_destination: true,
        recorder: Some(Entries::of(moving.iter().map(written))),
        review: Some(Box::new(PutReview { stores, moving, uploads })),
        ..Verification::default()
    };
    // SAFETY: the caller's contract is this call's.
    unsafe {
        transfer.submit(engine, Options { verification, layers_per_pass, objects, ..options })
    }
}

impl Uploads {
    /// Calls `add_move` with each block's id and its item's number. `first` is the first block's position.
    fn add(
        &mut self,
        copy: &Keyed,
        (store, bucket): (usize, &Arc<Bucket>),
        first: u32,
        mut add_move: impl FnMut([u32; 2]),
    ) {
        self.work.push(copy.store.pending.begin());
        let blocks = (first..).zip(copy.keys).zip(copy.blocks.selection.ids);
        for ((position, &key), &id) in blocks.filter(|(_, id)| **id != SKIPPED) {
            if self.keys.insert((store, key)) {
                add_move([id, self.blocks.len() as u32]);
                self.blocks.push((position, bucket.clone(), key));
            } else {
                bucket.journal.with(|records| records.counts.present += 1);
            }
        }
    }

    fn start(&mut self) -> Option<Arc<Exchange>> {
        let items: Vec<_> = self.blocks.iter().map(|(_, bucket, key)| bucket.item(*key)).collect();
        self.exchange = (!items.is_empty()).then(|| Exchange::of_writes(items, None));
        self.exchange.clone()
    }

    /// Adds the positions of the bad blocks.
    fn end(self, fates: &[Fate], bad: &mut Vec<u32>) {
        let Some(exchange) = self.exchange else { return };
        for (item, ((position, bucket, key), fate)) in
            self.blocks.into_iter().zip(fates).enumerate()
        {
            bucket.note_write(key, exchange.fate(item));
            bad.extend((!matches!(fate, Fate::Arrived | Fate::Unfit)).then_some(position));
        }
    }
}

impl InStore {
    /// Uses the copy's keys in each tier, and returns the entries that the store's own lacks.
    fn use_keys(
        &mut self,
        copy: &Keyed,
        stamps: &[Stamps],
        first: u32,
        now: Now,
    ) -> impl Iterator<Item = usize> + use<> {
        let (mut present, mut lacking) = (0, Vec::new());
        let mut in_own_tier = vec![None; copy.keys.len()];
        copy.touch(0, stamps[0], now, |entry, found| {
            in_own_tier[entry] = found;
            match found {
                Some(_) => present += 1,
                None => lacking.push(entry),
            }
        });
        self.filling.tier.journal.with(|records| records.counts.present += present);
        self.note_lower_tiers(copy, &in_own_tier, stamps, first, now);
        lacking.into_iter()
    }

    /// Uses the copy's keys in each lower tier, and notes those that one of them lacks. A bucket may lack any.
    fn note_lower_tiers(
        &mut self,
        copy: &Keyed,
        in_own_tier: &[Option<Found>],
        stamps: &[Stamps],
        first: u32,
        now: Now,
    ) {
        let mut is_lacking = vec![copy.store.bucket.is_some(); copy.keys.len()];
        for (tier, stamps) in stamps.iter().enumerate().skip(1) {
            copy.touch(tier, *stamps, now, |entry, found| is_lacking[entry] |= found.is_none());
        }
        for entry in (0..copy.keys.len()).filter(|entry| is_lacking[*entry]) {
            let waiting = Waiting {
                key: copy.keys[entry],
                source: in_own_tier[entry],
                stamps: stamps[1..].iter().map(|it| it.of(entry)).collect(),
                work: self.work.clone(),
            };
            self.going_down.push((first + entry as u32, waiting));
        }
    }

    /// Notes the entry that the block at that position has now.
    fn note_entry(&mut self, position: u32, found: Found) {
        if let Ok(index) = self.going_down.binary_search_by_key(&position, |it| it.0) {
            self.going_down[index].1.source = Some(found);
        }
    }

    fn end(self) {
        let Self { filling, write_through, going_down, work } = self;
        drop(filling);
        if let Some(backlog) = write_through {
            backlog.add(
                going_down.into_iter().map(|it| it.1).filter(|it| it.source.is_some()).collect(),
            );
        }
        drop(work);
    }
}

impl Review for PutReview {
    fn conclude(self: Box<Self>, findings: Findings) -> Verdict {
        let Self { mut stores, moving, uploads } = *self;
        let mut bad = Vec::new();
        uploads.end(&findings.fates[moving.len()..], &mut bad);
        for (Moving { position, store, slot, key }, fate) in
            with_fates(moving, findings.fates, |it| it.position)
        {
            let store = stores[store].as_mut().expect(IN_TIER);
            if *fate != Fate::Arrived {
                store.filling.note_failure(*fate);
                bad.extend((*fate != Fate::Unfit).then_some(position));
            } else if let Published::Entry(found) | Published::Present(Some(found)) =
                store.filling.publish(slot, &key)
            {
                store.note_entry(position, found);
            }
        }
        stores.into_iter().flatten().for_each(InStore::end);
        Verdict { result: findings.cause.map(Cause::into_error).map_or(Ok(()), Err), bad }
    }
}
