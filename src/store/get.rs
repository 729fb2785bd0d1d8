//! Gets entries into the caller's blocks. Keys are resolved at submit, and the bytes are checked as delivered.
//!
//! A key that no tier on this machine has is left to the bucket, if there is one.

use super::backlog::Backlog;
use super::bucket::Bucket;
use super::checks::{Entries, Read};
use super::crossing::Waiting;
use super::index::{Found, Now, Shield, Stamps};
use super::keyed::{Keyed, Stores, check_can_submit};
use super::keys::Key;
use super::media::Medium;
use super::moves::{Moves, Side, with_fates};
use super::passes::{Way, layers_per_pass};
use super::pending::Work;
use super::tier::Tier;
use super::tiers::Store;
use crate::error::{Error, Result};
use crate::layout::{Ranges, SKIPPED};
use crate::object::{self, Exchange};
use crate::plan::{DigestScope, End};
use crate::request::{Cause, Fate, Findings, Review, Verdict, Verification};
use crate::transfer::{Engine, Options, Submitted, in_copy, validate};
use std::ops::Range;
use std::sync::Arc;

/// One of the caller's blocks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Named {
    copy: usize,
    entry: usize,
}

struct Moving {
    block: Named,
    tier: usize,
    found: Found,
    key: Key,
}

/// What the get does in one store.
struct InStore {
    tiers: Vec<Arc<Tier>>,
    /// For the tiers that it may read.
    shields: Vec<Shield>,
    bucket: Option<Arc<Bucket>>,
    /// As the store's, if the get reads from such a tier.
    promotions: [Option<Promotions>; 2],
}

struct Promotions {
    backlog: Arc<Backlog>,
    work: Arc<Work>,
    entries: Vec<Waiting>,
}

const FROM_TIERS: usize = 0;
const FROM_BUCKET: usize = 1;

/// What is kept of one of the caller's copies.
struct CopyNotes {
    store: usize,
    /// The position of its first block, through the ids of all the copies.
    first: u32,
    /// What it takes of each entry.
    bytes: u64,
    /// In the store's own tier, unless that is a bucket.
    stamps: Option<Stamps>,
}

struct GetReview {
    stores: Vec<InStore>,
    copies: Vec<CopyNotes>,
    moving: Vec<Moving>,
    /// The blocks that are asked of buckets, by their items' numbers. They come last in the transfer.
    downloads: Vec<(Named, Key)>,
    exchange: Option<Arc<Exchange>>,
    missing: Vec<Named>,
    count: u32,
    in_batch: bool,
}

/// Returns the layers that each copy takes of an entry.
fn validate_all(copies: &[Keyed], in_batch: bool) -> Result<Vec<Range<u32>>> {
    let layers_of = |(index, copy): (usize, &Keyed)| {
        let layers =
            copy.validate(true).and_then(|it| validate::destination(&copy.blocks).map(|()| it));
        layers.map_err(in_copy(in_batch, index))
    };
    let layers = copies.iter().enumerate().map(layers_of).collect::<Result<Vec<_>>>()?;
    // Blocks that overlap are refused whether or not their keys are found, so any slot stands in for those.
    if copies.len() > 1 {
        let slots = vec![0; copies.iter().map(|copy| copy.keys.len()).max().unwrap_or(0)];
        let mut ends = Vec::with_capacity(copies.len());
        for copy in copies {
            let any_slot = Side::whole(copy.store.any_pool()).select(&slots[..copy.keys.len()])?;
            ends.push([any_slot, copy.blocks.clone()]);
        }
        validate::no_overlap(&ends, in_batch)?;
    }
    Ok(layers)
}

/// There is at least one copy, and all are of that engine's context. On an error nothing is running.
///
/// # Safety
/// Until the request ends, nothing that is not ordered with it touches the blocks.
pub unsafe fn get(
    engine: &Arc<Engine>,
    copies: &[Keyed],
    reads_below: bool,
    options: Options,
) -> Result<Submitted> {
    let in_batch = options.verification.in_batch;
    let layers = validate_all(copies, in_batch)?;
    check_can_submit(engine, copies, &options)?;

    let now = Now::read();
    let batch = Stores::of(copies);
    let in_store = |store: &&Store| InStore {
        tiers: store.tiers.clone(),
        shields: (store.tiers.iter().take(if reads_below { usize::MAX } else { 1 }))
            .map(|tier| Shield::new(&tier.index, now))
            .collect(),
        bucket: store.bucket.clone().filter(|_| reads_below || store.own().is_none()),
        promotions: [None, None],
    };
    let stores = batch.all.iter().map(in_store).collect();
    let mut review = GetReview {
        stores,
        copies: Vec::new(),
        moving: Vec::new(),
        downloads: Vec::new(),
        exchange: None,
        missing: Vec::new(),
        count: 0,
        in_batch,
    };
    let mut moves = Moves::default();
    moves.reserve(copies.iter().map(|copy| copy.keys.len()).sum());
    for ((copy, &store), layers) in copies.iter().zip(&batch.of_copy).zip(&layers) {
        review.resolve(copy, store, &batch.stamps[store], now, &mut moves);
        let bytes =
            layers.clone().map(|layer| copy.store.identity().layout.layer_bytes(layer)).sum();
        review.copies.push(CopyNotes {
            store,
            first: review.count,
            bytes,
            stamps: batch.stamps[store].first().copied(),
        });
        review.count += copy.keys.len() as u32;
    }

    let sides = |copy: usize, pool| {
        let ranges = Ranges { layers: Some(layers[copy].clone()), ..Ranges::default() };
        [Side { ranges, ..Side::whole(pool) }, Side::like(&copies[copy].blocks)]
    };
    let (mut transfer, moving) = moves
        .into_copies(|[copy, tier, location]| sides(copy, &copies[copy].pools_of(tier)[location]));
    let bucket_of = |copy: usize| copies[copy].store.bucket.as_ref().expect("it was asked");
    let mut from_buckets = Moves::default();
    let mut items = Vec::with_capacity(review.downloads.len());
    for (item, &(Named { copy, entry }, key)) in (0..).zip(&review.downloads) {
        from_buckets.add(copy, [item, copies[copy].blocks.selection.ids[entry]], ());
        items.push(bucket_of(copy).item(key));
    }
    transfer.append(from_buckets.into_copies(|copy| sides(copy, &bucket_of(copy).pool)).0);
    let objects = (!items.is_empty()).then(|| Exchange::of_reads(items, None));
    transfer.cover(copies.iter().map(|copy| Side::like(&copy.blocks)));
    let read = |&Moving { block: Named { copy, .. }, tier, found, key }| {
        (&copies[copy].store.tiers[tier], Read { found, first_layer: layers[copy].start }, key)
    };
    let is_on_disk =
        |it: &Moving| copies[it.block.copy].store.tiers[it.tier].media.medium == Medium::Disk;
    let way = if moving.iter().any(is_on_disk) { Way::FromDisk } else { Way::FromMemory };
    let layers_per_pass = layers_per_pass(copies, moving.len(), way);
    let verification = Verification {
        end: End::Dst,
        scope: DigestScope::Layer,
        checks: Some(Entries::of(moving.iter().map(read))),
        zeroes_wrong: true,
        review: Some(Box::new(GetReview { moving, exchange: objects.clone(), ..review })),
        ..Verification::default()
    };
    // SAFETY: the caller's contract is this call's.
    unsafe {
        transfer.submit(engine, Options { verification, layers_per_pass, objects, ..options })
    }
}

impl GetReview {
    /// Finds the first tier that has each of the next copy's keys, and uses them in all.
    fn resolve(
        &mut self,
        copy: &Keyed,
        store: usize,
        stamps: &[Stamps],
        now: Now,
        moves: &mut Moves<[usize; 3], Moving>,
    ) {
        let index = self.copies.len();
        let ids = copy.blocks.selection.ids;
        let InStore { tiers, shields, bucket, promotions } = &mut self.stores[store];
        let mut promote = |from: usize| {
            if let (None, Some(backlog)) = (&promotions[from], &copy.store.promotions[from]) {
                let (backlog, work) = (backlog.clone(), copy.store.pending.begin());
                promotions[from] = Some(Promotions { backlog, work, entries: Vec::new() });
            }
        };
        let mut is_settled: Vec<bool> = ids.iter().map(|id| *id == SKIPPED).collect();
        for (tier, shield) in shields.iter_mut().enumerate() {
            let mut misses = 0;
            copy.touch(tier, stamps[tier], now, |entry, found| {
                if is_settled[entry] {
                    return;
                }
                let Some(found) = found.filter(|found| shield.add(*found)) else {
                    return misses += 1;
                };
                is_settled[entry] = true;
                let from = tiers[tier].place(found.slot);
                let note = Moving {
                    block: Named { copy: index, entry },
                    tier,
                    found,
                    key: copy.keys[entry],
                };
                moves.add([index, tier, from.location], [from.id, ids[entry]], note);
                if tier > 0 {
                    promote(FROM_TIERS);
                }
            });
            tiers[tier].journal.with(|records| records.counts.get_misses += misses);
        }
        for entry in (0..ids.len()).filter(|entry| !is_settled[*entry]) {
            let block = Named { copy: index, entry };
            if bucket.is_some() {
                promote(FROM_BUCKET);
                self.downloads.push((block, copy.keys[entry]));
            } else {
                self.missing.push(block);
            }
        }
    }

    fn name(&self, Named { copy, entry }: Named) -> String {
        if self.in_batch {
            format!("copies[{copy}].keys[{entry}]")
        } else {
            format!("keys[{entry}]")
        }
    }

    /// `damaged` is the first block that is known to be.
    fn result(&self, cause: Option<Cause>, damaged: Option<Named>) -> Result<()> {
        let mut reasons = Vec::new();
        if let Some(first) = self.missing.first() {
            let (missing, all) = (self.missing.len(), self.count);
            reasons.push(format!(
                "{missing} of {all} keys are not in the store, the first being {}",
                self.name(*first)
            ));
        }
        let entry =
            damaged.map_or("an entry".into(), |block| format!("the entry of {}", self.name(block)));
        match cause {
            Some(Cause::Failure(error)) => return Err(error),
            Some(Cause::Damage(Error::Io(reason))) => {
                reasons.push(format!("{entry} could not be read: {reason}"))
            }
            Some(Cause::Damage(Error::NotFound(reason))) => reasons.push(reason),
            Some(Cause::Damage(_)) => {
                reasons.push(format!("{entry} was damaged, or replaced while it was read"))
            }
            None if reasons.is_empty() => return Ok(()),
            None => {}
        }
        Err(Error::NotFound(reasons.join("; ")))
    }

    /// Has an entry that a lower tier has delivered copied to the store's own.
    fn promote(&mut self, block: Named, key: Key, from: usize) {
        let CopyNotes { store, stamps, .. } = self.copies[block.copy];
        if let (Some(Promotions { work, entries, .. }), Some(stamps)) =
            (&mut self.stores[store].promotions[from], stamps)
        {
            entries.push(Waiting {
                key,
                source: None,
                stamps: [stamps.of(block.entry)].into(),
                work: work.clone(),
            });
        }
    }

    /// Returns the blocks that have not arrived, each with whether its entry is at fault.
    fn conclude_in_tiers(&mut self, fates: &[Fate]) -> Vec<(Named, bool)> {
        let mut bad = Vec::new();
        for (Moving { block, tier, found, key }, fate) in
            with_fates(std::mem::take(&mut self.moving), fates, |it| it.block)
        {
            let CopyNotes { store, bytes, .. } = self.copies[block.copy];
            let source = &self.stores[store].tiers[tier];
            if *fate == Fate::Arrived {
                source.journal.with(|records| {
                    records.counts.get_hits += 1;
                    records.counts.bytes_read += bytes;
                });
                if tier > 0 {
                    self.promote(block, key, FROM_TIERS);
                }
                continue;
            }
            let is_damaged = matches!(fate, Fate::Mismatched | Fate::IoFailed);
            if is_damaged {
                source.journal.with(|records| records.counts.get_misses += 1);
                source.drop_damaged(found, &key);
            }
            bad.push((block, is_damaged));
        }
        bad
    }

    /// Adds the keys that the buckets lack to the missing ones, and returns the other blocks that have not
    /// arrived, each with any complaint about its object.
    fn conclude_in_buckets(&mut self, fates: &[Fate]) -> Vec<(Named, Option<String>)> {
        let Some(exchange) = self.exchange.take() else { return Vec::new() };
        let mut bad = Vec::new();
        for (item, ((block, key), fate)) in
            std::mem::take(&mut self.downloads).into_iter().zip(fates).enumerate()
        {
            let CopyNotes { store, bytes, .. } = self.copies[block.copy];
            let bucket = self.stores[store].bucket.as_ref().expect("it was asked");
            let read = exchange.fate(item).inspect(|read| bucket.note_read(key, read, bytes));
            let complaint = read.and_then(object::Fate::complaint);
            // A copy of no bytes reads no object, so its keys are not known to exist.
            let is_missing = read.map_or(*fate == Fate::Arrived, |it| *it == object::Fate::Missing);
            bucket.journal.with(|records| {
                records.counts.get_hits += u64::from(*fate == Fate::Arrived && !is_missing);
                records.counts.get_misses += u64::from(is_missing || complaint.is_some());
            });
            match fate {
                _ if is_missing => self.missing.push(block),
                Fate::Arrived => self.promote(block, key, FROM_BUCKET),
                _ => bad.push((block, complaint.map(str::to_owned))),
            }
        }
        self.missing.sort_unstable();
        bad
    }
}

impl Review for GetReview {
    fn so_far(&self, cause: Option<Cause>) -> Result<()> {
        self.result(cause, None)
    }

    fn conclude(mut self: Box<Self>, Findings { mut cause, fates }: Findings) -> Verdict {
        let (in_tiers, in_buckets) = fates.split_at(self.moving.len());
        let of_tiers = self.conclude_in_tiers(in_tiers);
        let of_buckets = self.conclude_in_buckets(in_buckets);
        for InStore { tiers, shields, bucket, promotions } in self.stores.drain(..) {
            drop((tiers, shields, bucket));
            promotions.into_iter().flatten().for_each(|it| it.backlog.add(it.entries));
        }

        let mut damaged = of_tiers.iter().filter(|it| it.1).map(|it| it.0).min();
        if damaged.is_none() && matches!(cause, Some(Cause::Damage(_))) {
            // The transfer's own error may be only that an object is missing.
            let first =
                of_buckets.iter().find_map(|(block, complaint)| Some((*block, complaint.clone()?)));
            (damaged, cause) =
                first.map(|(block, it)| (block, Cause::Damage(Error::Io(it)))).unzip();
        }
        let others = of_tiers.iter().map(|it| it.0).chain(of_buckets.iter().map(|it| it.0));
        let position = |block: Named| self.copies[block.copy].first + block.entry as u32;
        Verdict {
            result: self.result(cause, damaged),
            bad: self.missing.iter().copied().chain(others).map(position).collect(),
        }
    }
}
