//! Copies entries from tier to tier, and checks them against their first put's digests on the way.

use super::checks::{Entries, Read};
use super::filling::Filling;
use super::index::{Found, Now, Published, Shield, Stamp};
use super::keys::Key;
use super::media::Medium;
use super::moves::{Moves, Side, with_fates};
use super::tier::Tier;
use crate::error::{Error, Result};
use crate::plan::DigestScope;
use crate::request::{Cause, Fate, Findings, Review, Verdict, Verification};
use crate::transfer::{Options, Submitted};
use std::sync::Arc;
use std::time::Duration;

/// An entry to copy, and the stamp that its copy is to have.
#[derive(Clone, Copy)]
pub struct Wish {
    pub key: Key,
    pub stamp: Stamp,
    /// Present if only that entry of the first source will do.
    pub source: Option<Found>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Copied {
    Done(Found),
    /// To a bucket.
    Sent,
    /// The destination has the key already, as this entry.
    Present(Found),
    /// The key has been removed, has arrived in another way after its source had gone, or is in the bucket.
    Needless,
    /// No source has it, or has it whole.
    Missing,
    /// The destination has no room for it, or the copy failed.
    Skipped,
}

/// Gets what became of each wish, and any failure that is not just a damaged source. It runs as a `Review` does.
pub type Report = Box<dyn FnOnce(Vec<Copied>, Option<Error>) -> Verdict + Send>;

pub struct TierCopy<'a> {
    /// An entry comes from the first of these that has it.
    pub from: &'a [Arc<Tier>],
    pub to: &'a Arc<Tier>,
    pub wishes: &'a [Wish],
    /// Shields the copies from eviction.
    pub lease: Duration,
}

struct Moving {
    wish: Wish,
    position: usize,
    source: usize,
    found: Found,
    slot: u32,
}

struct CopyReview {
    from: Vec<Arc<Tier>>,
    shields: Vec<Shield>,
    filling: Filling,
    lease: Duration,
    moving: Vec<Moving>,
    copied: Vec<Copied>,
    report: Report,
}

impl TierCopy<'_> {
    /// On an error `report` is not called.
    pub fn start(&self, options: Options, report: Report) -> Result<Submitted> {
        let Self { from, to, wishes, lease } = *self;
        let now = Now::read();
        let mut shields: Vec<Shield> =
            from.iter().map(|tier| Shield::new(&tier.index, now)).collect();
        let mut filling = Filling::new(to, now);
        let mut moves = Moves::default();
        let mut plan = |(position, &wish): (usize, &Wish)| {
            let present = to.index.find(&wish.key);
            if wish.source.is_some_and(|found| !from[0].index.is_still_there(found)) {
                return present.map_or(Copied::Missing, |_| Copied::Needless);
            }
            if let Some(found) = present {
                return Copied::Present(found);
            }
            let mut sources = from.iter().enumerate().filter_map(|(it, tier)| {
                Some((it, wish.source.or_else(|| tier.index.find(&wish.key))?))
            });
            let Some((source, found)) =
                sources.find(|(source, found)| shields[*source].add(*found))
            else {
                return Copied::Missing;
            };
            if let Some(slot) = filling.reserve(&wish.key, wish.stamp) {
                let [src, dst] = [from[source].place(found.slot), to.place(slot)];
                let note = Moving { wish, position, source, found, slot };
                moves.add([source, src.location, dst.location], [src.id, dst.id], note);
            }
            Copied::Skipped
        };
        let copied = wishes.iter().enumerate().map(&mut plan).collect();

        let (mut copies, moving) = moves.into_copies(|[source, src, dst]| {
            [Side::whole(&from[source].media.pools[src]), Side::whole(&to.media.pools[dst])]
        });
        copies.cover([Side::whole(&to.media.pools[0])]);
        let read =
            |it: &Moving| (&from[it.source], Read { found: it.found, first_layer: 0 }, it.wish.key);
        let read = Entries::of(moving.iter().map(read));
        let written =
            Entries::of(moving.iter().map(|it| (to, filling.written(it.slot), it.wish.key)));
        let review =
            CopyReview { from: from.to_vec(), shields, filling, lease, moving, copied, report };
        let verification = Verification {
            scope: DigestScope::Layer,
            checks: Some(read),
            recorder: Some(written),
            review: Some(Box::new(review)),
            ..Verification::default()
        };
        // SAFETY: both ends are slots of stores.
        unsafe { copies.submit(&to.host.engine, Options { verification, ..options }) }
    }
}

/// Publishes a slot that a copy has filled.
pub fn publish_copy(
    filling: &Filling,
    slot: u32,
    (key, stamp): (Key, Stamp),
    lease: Duration,
    now: Now,
) -> Copied {
    match filling.publish(slot, &key) {
        Published::Entry(found) => {
            filling.tier.index.touch(found, stamp, lease, now);
            Copied::Done(found)
        }
        Published::Present(Some(found)) => Copied::Present(found),
        Published::Present(None) | Published::Revoked => Copied::Needless,
    }
}

impl Review for CopyReview {
    fn conclude(self: Box<Self>, findings: Findings) -> Verdict {
        let Self { from, shields, filling, lease, moving, mut copied, report } = *self;
        let now = Now::read();
        // Otherwise either file may be the one that failed.
        let only_reads = filling.tier.media.medium == Medium::Memory;
        for (it, fate) in with_fates(moving, findings.fates, |it| it.position) {
            let (source, Wish { key, stamp, .. }) = (&from[it.source], it.wish);
            copied[it.position] = match fate {
                // Our slot was reserved before this look. So a removal has either emptied the source by now, or
                // comes to our tier afterwards.
                Fate::Arrived if !source.index.is_still_there(it.found) => Copied::Missing,
                Fate::Arrived => {
                    source.journal.with(|records| records.counts.bytes_read += source.entry_bytes);
                    publish_copy(&filling, it.slot, (key, stamp), lease, now)
                }
                Fate::Mismatched | Fate::IoFailed if *fate == Fate::Mismatched || only_reads => {
                    source.drop_damaged(it.found, &key);
                    Copied::Missing
                }
                _ => {
                    filling.note_failure(*fate);
                    Copied::Skipped
                }
            };
        }
        drop((shields, filling, from));
        let failure = match findings.cause {
            Some(Cause::Damage(error))
                if only_reads || matches!(error, Error::DigestMismatch(_)) =>
            {
                None
            }
            cause => cause.map(Cause::into_error),
        };
        report(copied, failure)
    }
}
